// Package change makes every change to a [tree.Volume], in steps that a crash cannot undo or repeat.
//
// A change is first decided and checked, which gives a [Plan] that an agent can journal. For a copy, [Stage] unpacks
// the blob under a staging name and makes it durable, and [Staged.Plan] checks that publishing can succeed. The other
// operations have [PlanRemove], [PlanMove] and [PlanMkdir].
//
// [Publish] then carries out the plan, and [Finish] removes what is left under the staging name. Both may be repeated
// after a crash. [Sweep] cleans up after a work that never got as far as a plan.
//
// Start reading at stage.go, and go on to publish.go.
package change
