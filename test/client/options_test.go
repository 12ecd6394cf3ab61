package client

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// verdicts says what each option does to each call, in the callFixture of newCallFixture:
//
//	C  It changes the result.
//	R  The call refuses it, and does nothing.
//	-  The call accepts it, and the result is the same.
//
// The columns are those of optionColumns, in order.
var verdicts = map[string]string{
	//               Inc Exc Emp Rep Del Sum Dry Own Mod Cmp Str Rec Fsy Lnk ID  Det Kep Pro Dep Git Fol Con Upd
	"CopyIn":       "C   C   -   C   R   -   R   C   R   -   C   -   -   -   -   -   -   -   R   C   -   R   R",
	"Stage":        "C   C   -   C   R   -   R   C   R   -   C   -   -   -   -   -   -   -   R   C   -   R   R",
	"WriteFile":    "R   R   -   -   -   -   R   C   C   -   -   -   -   -   -   -   -   -   R   R   -   C   R",
	"WriteArchive": "R   R   -   C   R   -   R   C   R   -   C   -   -   -   -   -   -   -   R   R   -   R   R",
	"CopyOut":      "C   C   -   C   R   -   R   C   R   -   C   -   -   C   -   C   -   -   R   C   -   R   R",
	"CopyBetween":  "C   C   -   C   R   -   R   C   R   -   C   -   -   -   -   -   -   -   R   C   -   R   R",
	"Collect":      "C   C   -   C   R   -   R   C   R   -   C   -   -   -   -   C   -   -   R   C   -   R   R",
	"ReadFile":     "C   C   -   -   -   -   R   -   -   -   -   -   -   -   -   R   -   -   R   R   -   R   -",
	"ReadArchive":  "C   C   -   -   -   -   R   -   -   -   C   -   -   -   -   R   -   -   R   C   -   R   -",
	"Fetch":        "R   R   -   C   R   -   R   C   R   -   C   -   -   C   -   -   -   -   R   R   -   R   R",
	"FetchTo":      "R   R   -   -   -   -   R   -   -   -   C   -   -   -   -   -   -   -   R   R   -   R   -",
	"SyncIn":       "C   C   -   R   C   -   C   C   R   -   C   -   -   -   -   -   -   -   R   C   -   R   -",
	"SyncOut":      "C   C   -   R   C   -   C   C   R   -   C   -   -   C   R   R   -   -   R   C   -   R   -",
	"WatchSyncIn":  "C   C   -   R   C   -   R   C   R   -   C   -   -   -   R   R   -   -   R   C   -   R   -",
	"WatchSyncOut": "C   C   -   R   C   -   R   C   R   -   C   -   -   C   R   R   -   -   R   C   -   R   -",
	"List":         "C   C   -   -   -   -   -   -   -   -   -   C   -   -   -   -   -   -   C   C   -   R   -",
	"Remove":       "R   R   -   -   -   -   R   -   -   -   -   C   -   -   -   -   -   -   R   R   -   C   -",
	"Mkdir":        "-   -   -   -   -   -   R   C   R   -   -   -   -   -   -   -   -   -   -   -   -   R   -",
	"Move":         "R   R   -   -   -   -   R   C   -   -   -   -   -   -   -   -   -   -   R   R   -   R   R",
	"Exec":         "-   -   -   -   -   -   R   R   -   -   -   -   -   -   -   -   -   -   -   -   -   R   -",
}

// optionColumns gives each field of Options a value. TestEveryCallHonoursOrRefusesEveryOption makes the IDs unique.
var optionColumns = []client.Options{
	{Include: []string{"*.log"}},
	{Exclude: []string{"**/*.txt"}},
	{AllowEmpty: true},
	{Replace: true},
	{Delete: true},
	{Checksum: true},
	{DryRun: true},
	{Owner: &copywork.Owner{UID: 7, GID: 8}},
	{Mode: new(fs.FileMode(0o600))},
	{Compress: copywork.CompressAlways},
	{Strict: true},
	{Recursive: true},
	{NoFsync: true},
	{UnsafeLinks: true},
	{ID: "id"},
	{Detach: true},
	{Keep: time.Minute},
	{Progress: func(int64, int64) {}},
	{MaxDepth: 2},
	{GitIgnore: true},
	{FollowLinks: true},
	{Condition: copywork.Condition{IfMatch: []string{"stale"}}},
	{Update: true},
}

// fieldSetIn returns the name of the one field that is set.
func fieldSetIn(opts client.Options) string {
	value := reflect.ValueOf(opts)
	for i := range value.NumField() {
		if !value.Field(i).IsZero() {
			return value.Type().Field(i).Name
		}
	}
	return ""
}

func TestTheTableHasEveryCallAndEveryOption(t *testing.T) {
	optionsType := reflect.TypeFor[client.Options]()
	for field := range optionsType.Fields() {
		if !slices.ContainsFunc(optionColumns, func(o client.Options) bool { return fieldSetIn(o) == field.Name }) {
			t.Errorf("the option %s has no column", field.Name)
		}
	}
	for method := range reflect.TypeFor[*client.Client]().Methods() {
		if !slices.Contains(slices.Collect(method.Type.Ins()), optionsType) {
			continue
		}
		if calls[method.Name] == nil || len(strings.Fields(verdicts[method.Name])) != len(optionColumns) {
			t.Errorf("%s needs an entry in calls, and a verdict for each option", method.Name)
		}
	}
}

func TestEveryCallHonoursOrRefusesEveryOption(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	c := r.Client(r.Config)
	untouched := newCallFixture(t, r, c).contents()
	for name, do := range calls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := func(opts client.Options) (*callFixture, error) {
				s := newCallFixture(t, r, c)
				if opts.ID != "" {
					opts.ID = s.guestPath
				}
				receipt, err := do(t.Context(), s, opts)
				if err == nil && !receipt.State.Ended() {
					_, err = c.Wait(t.Context(), receipt.ID)
				}
				return s, err
			}
			plain, plainErr := run(client.Options{})
			if name != "Exec" {
				testkit.Must(t, plainErr)
			}
			for i, verdict := range strings.Fields(verdicts[name]) {
				option := fieldSetIn(optionColumns[i])
				s, err := run(optionColumns[i])
				got := "C"
				if errors.Is(err, copywork.InvalidRequest) {
					got = "R"
					if !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), option) || s.contents() != untouched {
						t.Errorf("the refusal of %s must name the call and the option, and change nothing: %v", option, err)
					}
				} else if codeOf(err) == codeOf(plainErr) && s.contents() == plain.contents() {
					got = "-"
				}
				if got != verdict {
					t.Errorf("%s has the verdict %s, not %s; the error is %v", option, got, verdict, err)
				}
			}
		})
	}
}

func codeOf(err error) copywork.Code {
	if err == nil {
		return ""
	}
	return copywork.AsError(err).Code
}

// contents describes both folders and the output, without times.
func (s *callFixture) contents() string {
	var all strings.Builder
	for _, root := range []string{s.guest, s.local} {
		testkit.Must(s.t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			// The agent tidies its staging folder after it has reported.
			if strings.Contains(path, copywork.StagingPrefix) {
				return nil
			}
			if err == nil {
				fmt.Fprintln(&all, strings.TrimPrefix(path, root), info.Mode(), info.Sys().(*syscall.Stat_t).Uid)
			}
			return err
		}))
	}
	entries := tar.NewReader(bytes.NewReader(s.output.Bytes()))
	header, err := entries.Next()
	if err != nil {
		return all.String() + s.output.String()
	}
	for ; err == nil; header, err = entries.Next() {
		fmt.Fprintln(&all, header.Name, header.Mode)
	}
	return all.String()
}

func archiveWithFIFO(t *testing.T) []byte {
	return treetest.Tar(t, func(h *tar.Header) {
		if h.Name == "fifo" {
			h.Typeflag = tar.TypeFifo
		}
	}, "a.log=A", "b.txt=B", "fifo=")
}

func TestAReadWithoutAWriterCanBeDetached(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	s := newCallFixture(t, r, r.Client(r.Config))
	opts := client.Options{Detach: true, Keep: time.Minute}
	receipt, err := s.client.ReadFile(t.Context(), s.at("src/a.log"), nil, opts)
	testkit.Must(t, err)
	_, err = s.client.FetchTo(t.Context(), receipt.ID, &s.output, opts)
	if err != nil || s.output.String() != "A" {
		t.Errorf("fetched %q, %v", s.output.String(), err)
	}
}

func TestAStrictListingFailsAtASkip(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Box, "locked/file=F")
	testkit.Must(t, os.Chmod(r.Box+"/locked", 0))
	if os.Geteuid() == 0 { // root reads any directory, unless it lacks these capabilities
		r.Agent.Stop().OK()
		agent := r.Agent.Command()
		args := append([]string{"--bounding-set", "-dac_override,-dac_read_search"}, agent.Args...)
		r.Agent.Launch(rig.Command(testkit.NeedProgram(t, "setpriv"), nil, args...))
	}
	c := r.Client(r.Config)
	for strict, want := range map[bool]copywork.Code{false: "", true: copywork.PermissionDenied} {
		opts := client.Options{Recursive: true, Strict: strict}
		receipt, err := c.List(t.Context(), client.Remote{Sandbox: "box"}, opts, func(copywork.Entry) error { return nil })
		if codeOf(err) != want || receipt.SkippedTotal != 1 {
			t.Errorf("with Strict %t: %d skips, and the error %v", strict, receipt.SkippedTotal, err)
		}
	}
}
