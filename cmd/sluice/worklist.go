package main

import (
	"cmp"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

func workListCommand() *cobra.Command {
	var filter client.WorkFilter
	var limit uint
	cmd := listCommand("work", "List work, newest first", func(cmd *cobra.Command, c *client.Client) error {
		receipts := atMost(limit, c.FindWork(cmd.Context(), filter))
		if filter.Open {
			return printAll(cmd, receipts, "ID KIND STATE KEY AGE CLIENT HOST TOTAL WAITING PATH", openWorkRow)
		}
		return printAll(cmd, receipts, "ID KIND STATE FILES SIZE CREATED PATH", workRow)
	})
	cmd.Long = `List work, newest first. Every key sees its own work. An admin key also sees the work of
the keys that it manages, and a key that allows observe sees all work in its sandboxes.

With --open, CLIENT shows the bytes transferred between the client and the hub, and HOST
shows those between the hub and the host. WAITING shows what the work is waiting for:
its client ("caller"), the connection to the host ("link"), a free slot on the agent
("slot"), the container engine ("engine"), or the work with the id that is shown.`
	cmd.Example = "  sluice work ls --open\n  sluice work ls --state failed --sandbox 'ci-*' --json"
	cmd.Args = cobra.MatchAll(cobra.NoArgs, noneEmpty("state", "kind", "sandbox", "provider", "key", "request"))
	flags := cmd.Flags()
	flags.UintVarP(&limit, "limit", "n", 0, "list at most this many (default: all)")
	flags.BoolVar(&filter.Open, "open", false, "list only work that has not ended, and show what it is waiting for")
	flags.StringVar((*string)(&filter.State), "state", "",
		"list only work in this `STATE`: pending, staged, running, done, failed or canceled")
	flags.StringVar((*string)(&filter.Kind), "kind", "", "list only work of this `KIND`, such as in, out or exec")
	flags.StringVar(&filter.Provider, "provider", "", "list only work on this `PROVIDER`")
	flags.StringVar(&filter.RequestID, "request", "", "list only work with this request `ID`")
	addOwnerFilters(cmd, &filter.Sandbox, &filter.Key)
	_ = cmd.RegisterFlagCompletionFunc("provider", completeProvider)
	var kinds []string
	for _, operation := range op.All() {
		kinds = append(kinds, operation.Name)
	}
	states := []copywork.State{
		copywork.StatePending, copywork.StateStaged, copywork.StateRunning,
		copywork.StateDone, copywork.StateFailed, copywork.StateCanceled,
	}
	cmd.Args = cobra.MatchAll(cmd.Args, oneOf(cmd, "state", states...), oneOf(cmd, "kind", kinds...))
	return cmd
}

// addOwnerFilters adds the flags that narrow a list to some sandboxes, or to one key.
func addOwnerFilters(cmd *cobra.Command, sandbox, key *string) {
	flags := cmd.Flags()
	flags.StringVar(sandbox, "sandbox", "", "include only sandboxes that match this `GLOB`, which may end in @PROVIDER")
	flags.StringVar(key, "key", "", "include only what the key with this `ID` has done")
	_ = cmd.RegisterFlagCompletionFunc("key", completeKey)
}

// atMost yields the first items. A limit of 0 stands for all.
func atMost[T any](limit uint, items iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var count uint
		for item, err := range items {
			count++
			if !yield(item, err) || count == limit {
				return
			}
		}
	}
}

func workRow(r copywork.Receipt) []string {
	bytes := r.Bytes
	if r.Progress != nil {
		bytes = *cmp.Or(r.Progress.HostBytes, r.Progress.ClientBytes, &bytes)
	}
	return []string{
		r.ID,
		string(r.Kind),
		string(r.State),
		strconv.FormatInt(r.Files, 10),
		size(bytes),
		when(r.CreatedAt),
		subject(r),
	}
}

func openWorkRow(r copywork.Receipt) []string {
	hops := cmp.Or(r.Progress, &copywork.Progress{})
	total, awaited := "-", "-"
	if hops.TotalBytes > 0 {
		total = size(hops.TotalBytes)
	}
	if r.WaitingFor != nil {
		awaited = cmp.Or(r.WaitingFor.Work, string(r.WaitingFor.Reason))
	}
	return []string{
		r.ID,
		string(r.Kind),
		string(r.State),
		cmp.Or(r.KeyName, r.Key),
		max(time.Since(r.CreatedAt), 0).Round(time.Second).String(),
		sizeIfKnown(hops.ClientBytes),
		sizeIfKnown(hops.HostBytes),
		total,
		awaited,
		subject(r),
	}
}

func sizeIfKnown(bytes *int64) string {
	if bytes == nil {
		return "-"
	}
	return size(*bytes)
}

// describeProgress lists the hops in the order in which the bytes take them.
func describeProgress(r copywork.Receipt) string {
	if r.Progress == nil {
		return ""
	}
	var parts []string
	add := func(bytes *int64, hop string) {
		if bytes != nil {
			parts = append(parts, size(*bytes)+" "+hop)
		}
	}
	if r.Kind.Uploads() {
		add(r.Progress.ClientBytes, "from the caller")
		add(r.Progress.HostBytes, "to the host")
	} else {
		add(r.Progress.HostBytes, "from the host")
		add(r.Progress.ClientBytes, "to the caller")
	}
	if r.Progress.TotalBytes > 0 {
		add(&r.Progress.TotalBytes, "in all")
	}
	return strings.Join(parts, ", ")
}

func waitingFor(r copywork.Receipt) string {
	if r.WaitingFor == nil {
		return ""
	}
	return r.WaitingFor.String()
}
