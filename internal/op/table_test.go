package op_test

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

// These are the traits that each kind had when it was released. Programs and stored work depend on them.
func TestEachKindKeepsItsReleasedTraits(t *testing.T) {
	type traits struct {
		writes, uploads, answers bool
		permission               op.Permission
		holdsLaterWork           bool
		pool                     op.Pool
		fence                    op.Fence
		onRevoke                 op.Revocation
	}
	read := traits{false, false, true, "read", false, op.FilePool, op.Shared, op.Cancel}
	edit := traits{true, false, false, "write", true, op.FilePool, op.Exclusive, op.FinishIfStaged}
	upload := traits{true, true, false, "write", true, op.FilePool, op.Exclusive, op.FinishIfStaged}
	command := traits{true, false, true, "exec", true, op.CommandPool, op.Unfenced, op.Cancel}
	for kind, want := range map[copywork.Kind]traits{
		copywork.KindIn:      upload,
		copywork.KindSyncIn:  upload,
		copywork.KindOut:     read,
		copywork.KindSyncOut: read,
		copywork.KindStat:    read,
		copywork.KindList:    read,
		copywork.KindIndex:   read,
		copywork.KindRemove:  edit,
		copywork.KindMkdir:   edit,
		copywork.KindMove:    edit,
		copywork.KindExec:    command,
	} {
		row := op.Of(kind)
		got := traits{
			kind.Writes(), kind.Uploads(), kind.Answers(),
			row.Permission, row.HoldsLaterWork, row.Pool, row.Fence, row.OnRevoke,
		}
		if !row.Known() || got != want {
			t.Errorf("%s: known is %v and the traits are %+v, want %+v", kind, row.Known(), got, want)
		}
	}
}

func TestAnUnknownKindCountsAsAChange(t *testing.T) {
	for _, kind := range []copywork.Kind{"teleport", ""} {
		if op.Of(kind).Known() || !kind.Writes() || kind.Uploads() || kind.Answers() {
			t.Errorf("%q is treated as %+v", kind, op.Of(kind))
		}
	}
}

func TestEveryRowIsComplete(t *testing.T) {
	seen := map[string]bool{}
	for _, row := range op.All() {
		if seen[row.Name] {
			t.Errorf("%s has two rows", row.Name)
		}
		seen[row.Name] = true
		unscheduled := row.Paths != op.HubOnly && (row.Pool == 0 || row.Fence == 0)
		if row.Permission == "" || row.Effect == 0 || row.OnRevoke == 0 || unscheduled {
			t.Errorf("%s leaves a column out: %+v", row.Name, row)
		}
		if row.Writes() && (row.Permission == op.MayRead || row.OtherPermission == op.MayRead) {
			t.Errorf("%s changes its sandbox, but a key that may only read can submit it", row.Name)
		}
		if row.HasInput() && row.HasOutput() {
			t.Errorf("%s has an input and an output, but a work has only one blob", row.Name)
		}
	}
}
