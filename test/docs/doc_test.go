// Package docs checks the documentation against the code: the commands, flags, settings, error codes, tests and
// links that the pages name must exist, and some test must run each block of shell commands.
package docs
