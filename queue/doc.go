// Package queue is an agent's durable record of work: what the agent has accepted, what it was about to do when it
// stopped, and how each work ended. Every method that changes the queue is atomic, and its change is on disk when it
// returns. Concurrent changes share a commit.
//
// The package is not meant for use outside Sluice. Its exported names stay as they are, because they have been
// released, but the plans and reports in a queue are private to the agent. To embed an agent, use package agent.
//
// Start reading at queue.go, which has one method for each step in the life of a work. open.go defines the file and
// its version, verify.go detects damage, and group.go shares commits.
package queue
