// Package storage tests what the daemons keep on disk: the hub's store, spool and backups, the agent's queue, and
// the sandboxes' filesystems. The disks lose power, fill up, turn read-only or are damaged. Start with
// power_test.go.
package storage
