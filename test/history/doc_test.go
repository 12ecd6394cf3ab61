// Package history checks that concurrent reads and changes of files are linearizable while hubs and agents are killed
// and connections are cut. docs/internals/linearizability.md explains the method.
//
// Start with history_test.go, which runs the rounds. In each round, the actors of actor_test.go call the product, and
// recorder_test.go records their operations, while fixture_test.go injects faults. checker_test.go then has porcupine
// compare each history with the model in model_test.go.
package history
