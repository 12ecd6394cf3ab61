//go:build cluster

// Package replicas tests three replicas of the hub on a real PostgreSQL and a real S3 server. It needs the build
// tag "cluster". Start with cluster_test.go.
package replicas
