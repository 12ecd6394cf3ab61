// Package teams tests the keys that give teams safe access: their globs and paths, observers, limited admins, rotation,
// rate limits, quotas and OIDC login. Start reading at keys_test.go.
package teams
