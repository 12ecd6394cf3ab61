package bench

// This file keeps the comparisons with peers in a data file, and makes the manual's tables and chart from that file.

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	moduleRoot = "../.."
	dataFile   = "test/bench/testdata/comparisons.jsonl"
	chartFile  = "docs/performance.svg"
)

var update = flag.Bool("update", false, "record the comparisons that this run makes, and rewrite the manual from them")

// compared has the comparisons that this run has made so far.
var compared []comparison

// shouldRecord reports whether this run replaces recorded figures. A run of every benchmark does, as in make bench.
// A run of only some is usually an experiment, and so needs -update.
func shouldRecord() bool {
	runsEverything := flag.Lookup("test.bench").Value.String() == "."
	return !alone && (*update || runsEverything)
}

// sample is the median of some runs.
type sample struct {
	Seconds float64 `json:"seconds"`
	// Spread is the slowest run less the fastest. It is 0 for a single run, and for a call.
	Spread float64 `json:"spread,omitempty"`
}

func (s sample) String() string {
	if s.Spread == 0 {
		return number(s.Seconds) + " (one run)"
	}
	return fmt.Sprintf("%s (%s)", number(s.Seconds), number(s.Spread))
}

// comparison is Sluice against one peer at one task. The data file has one on each line.
type comparison struct {
	Work string `json:"work"`
	// Way is empty unless the task is a copy.
	Way    way    `json:"way,omitempty"`
	Sluice sample `json:"sluice"`
	// CPU has the processor seconds of Sluice's client, hub and agent.
	CPU      [3]float64 `json:"cpu"`
	PeerName string     `json:"peer_name"`
	Peer     sample     `json:"peer"`
	// Ratio is Sluice's time over the peer's. Target is the highest ratio that meets the target, or 0 if there is none.
	Ratio  float64 `json:"ratio"`
	Target float64 `json:"target,omitempty"`
}

func (c comparison) task() raced { return raced{c.Work, c.Way} }

// cells returns the comparison as a row of a detailed table. A copy is given in seconds, and a call in milliseconds.
func (c comparison) cells() []string {
	var verdict string
	if c.Target > 0 {
		verdict = atMost(c.Target).judge(c.Ratio)
	}
	cpuIn := func(perSecond float64) string {
		return number(c.CPU[0]*perSecond) + ", " + number(c.CPU[1]*perSecond) + ", " + number(c.CPU[2]*perSecond)
	}
	if c.Way == "" {
		const ms = 1000
		sluice, peer := number(c.Sluice.Seconds*ms), number(c.Peer.Seconds*ms)
		return []string{c.Work, sluice, cpuIn(ms), c.PeerName, peer, number(c.Ratio), verdict}
	}
	sluice, peer := c.Sluice.String(), c.Peer.String()
	return []string{c.Work, string(c.Way), sluice, cpuIn(1), c.PeerName, peer, number(c.Ratio), verdict}
}

// record puts fresh comparisons into the data file of the module at root, and rewrites all that is made from that file.
func record(root string, fresh []comparison) error {
	recorded, err := readComparisons(root)
	if err != nil {
		return err
	}
	files, err := render(root, merge(recorded, fresh))
	if err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func readComparisons(root string) (all []comparison, err error) {
	data, err := os.ReadFile(filepath.Join(root, dataFile))
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(data) {
		var c comparison
		if err := json.Unmarshal(line, &c); err != nil {
			return nil, fmt.Errorf("%s: %w", dataFile, err)
		}
		all = append(all, c)
	}
	return all, nil
}

// merge replaces all recorded comparisons of each task that was measured again. Even a peer that was left out this time
// goes, because times from different runs cannot be compared. The tasks keep their order.
func merge(recorded, fresh []comparison) (merged []comparison) {
	done := map[raced]bool{}
	for _, c := range slices.Concat(recorded, fresh) {
		if done[c.task()] {
			continue
		}
		done[c.task()] = true
		latest := ofTask(fresh, c.task())
		if len(latest) == 0 {
			latest = ofTask(recorded, c.task())
		}
		merged = append(merged, latest...)
	}
	return merged
}

func ofTask(all []comparison, task raced) []comparison {
	return slices.DeleteFunc(slices.Clone(all), func(c comparison) bool { return c.task() != task })
}

// render returns the text that each file made from the comparisons should have, by the file's name.
func render(root string, all []comparison) (map[string]string, error) {
	rows, err := summarize(all)
	if err != nil {
		return nil, err
	}
	var data strings.Builder
	for _, c := range all {
		if err := json.NewEncoder(&data).Encode(c); err != nil {
			return nil, err
		}
	}
	featured := slices.DeleteFunc(slices.Clone(rows), func(r summary) bool { return !r.featured })
	files := map[string]string{dataFile: data.String(), chartFile: drawChart(featured)}
	for name, tables := range map[string][]*table{
		"README.md":                    {summaryTable(featured)},
		"docs/performance.md":          {summaryTable(rows)},
		"docs/internals/benchmarks.md": detailedTables(all),
	} {
		page, err := os.ReadFile(filepath.Join(root, name))
		if err != nil {
			return nil, err
		}
		if files[name], err = replaceTables(string(page), tables); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return files, nil
}

func detailedTables(all []comparison) []*table {
	targets := &table{title: targetTable.title, columns: targetTable.columns}
	others := &table{title: contextTable.title, columns: contextTable.columns}
	calls := &table{title: liveTable.title, columns: liveTable.columns}
	for _, c := range all {
		switch {
		case c.Way == "":
			calls.add(c.cells()...)
		case c.Target > 0:
			targets.add(c.cells()...)
		default:
			others.add(c.cells()...)
		}
	}
	return []*table{targets, others, calls}
}

// replaceTables puts each table between the page's two comments for that table.
func replaceTables(page string, tables []*table) (string, error) {
	const end = "\n<!-- end -->"
	for _, t := range tables {
		begin := fmt.Sprintf("<!-- make bench writes this table: %s -->\n", t.title)
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return "", fmt.Errorf("there is no %q that is followed by %q", begin, end)
		}
		page = before + begin + "\n" + t.markdown() + end + after
	}
	return page, nil
}
