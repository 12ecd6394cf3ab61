package history

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/anishathalye/porcupine"

	"example.com/sluice/internal/testkit"
)

var (
	errNotLinearizable = errors.New("the history is not linearizable")
	errUndecided       = errors.New("the checker ran out of time")
)

// check returns nil if the history of one sandbox is linearizable. Otherwise it writes porcupine's visualization into
// dir, and the error names that file.
func check(history []operation, dir string) error {
	operations := make([]porcupine.Operation, len(history))
	for i, o := range history {
		operations[i] = porcupine.Operation{
			ClientId: o.actor,
			Input:    o.request,
			Output:   o.result,
			Call:     o.began,
			Return:   o.deadline(),
			Metadata: fmt.Sprintf("work %q, error %v", o.work, o.err),
		}
	}
	verdict, info := porcupine.CheckOperationsVerbose(model, operations, testkit.Patience)
	if verdict == porcupine.Ok {
		return nil
	}
	failure := errUndecided
	if verdict == porcupine.Illegal {
		o := firstUnexplained(history, info)
		failure = fmt.Errorf("%w: no order explains \"%v: %v\" of actor %d", errNotLinearizable, o.request, o.result, o.actor)
	}
	path, err := visualize(info, dir)
	if err != nil {
		return fmt.Errorf("%w; cannot write the visualization: %w", failure, err)
	}
	return fmt.Errorf("%w; open %s in a browser", failure, path)
}

// firstUnexplained returns the operation with the earliest deadline among those that the longest valid order lacks.
func firstUnexplained(history []operation, info porcupine.LinearizationInfo) operation {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var unexplained []operation
	for i, o := range history {
		if !slices.Contains(longest, i) {
			unexplained = append(unexplained, o)
		}
	}
	return slices.MinFunc(unexplained, func(a, b operation) int { return cmp.Compare(a.deadline(), b.deadline()) })
}

func visualize(info porcupine.LinearizationInfo, dir string) (path string, err error) {
	file, err := os.CreateTemp(dir, "sluice-history-*.html")
	if err != nil {
		return "", err
	}
	err = porcupine.Visualize(model, info, file)
	return file.Name(), errors.Join(err, file.Close())
}
