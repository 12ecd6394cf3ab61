// Package bench measures the shipped binaries against their peers, with hub, agent
// and client as separate processes on default settings. Every result is verified.
// A run ends by printing the tables of docs/internals/benchmarks.md, for the rows that it ran.
// recorded_test.go keeps the comparisons with peers, and rewrites the manual's tables and chart from them.
package bench

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
)

type table struct {
	title, columns string
	rows           []string
}

const raceColumns = "Work | Way | Sluice, s | CPU s: client, hub, agent | Peer | Peer, s | Ratio | Target"

var (
	targetTable  = &table{title: "Against the targets", columns: raceColumns}
	contextTable = &table{title: "Other peers", columns: raceColumns}
	liveTable    = &table{
		title:   "Live calls",
		columns: "Work | Sluice, ms | CPU ms: client, hub, agent | Peer | Peer, ms | Ratio | Target",
	}
	commandTable       = &table{title: "Commands", columns: liveTable.columns}
	commandFigureTable = &table{title: "Commands, further figures", columns: figureTable.columns}
	hostileTable       = &table{
		title:   "Live calls on a hostile tree",
		columns: "Command | Callers | Ends with | Seconds | The agent's peak so far, MiB | Target",
	}
	figureTable = &table{
		title:   "Far away and under load",
		columns: "Measure | Result | CPU s: client, hub, agent | Target",
	}
	floorTable = &table{
		title:   "The floor",
		columns: "Work | CPU s of each step | Floor, s | Sluice in, s | Sluice out, s",
	}
)

type raced struct {
	work string
	way  way
}

// measured has Sluice's medians so far.
var measured = map[raced]float64{}

func TestMain(m *testing.M) {
	code := m.Run()
	for _, t := range []*table{targetTable, contextTable, liveTable, commandTable, commandFigureTable, hostileTable, figureTable, floorTable} {
		if len(t.rows) > 0 {
			fmt.Printf("\n## %s\n\n%s", t.title, t.markdown())
		}
	}
	if shouldRecord() {
		if err := record(moduleRoot, compared); err != nil {
			fmt.Println("cannot record the figures:", err)
			code = 1
		}
	}
	os.Exit(code)
}

func (t *table) markdown() string {
	rule := strings.Repeat("|---", strings.Count(t.columns, "|")+1)
	return fmt.Sprintf("| %s |\n%s|\n%s\n", t.columns, rule, strings.Join(t.rows, "\n"))
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(cell, "|", `\|`)
	}
	t.rows = append(t.rows, "| "+strings.Join(cells, " | ")+" |")
}

// number gives three significant digits, or all that are before the point.
func number(x float64) string {
	if x <= 0 {
		return "0"
	}
	return strconv.FormatFloat(x, 'f', min(max(2-int(math.Floor(math.Log10(x))), 0), 4), 64)
}

// bound is a target. A benchmark that misses one says so, and does not fail.
type bound struct {
	limit float64
	least bool
}

func atMost(limit float64) bound  { return bound{limit, false} }
func atLeast(limit float64) bound { return bound{limit, true} }

func (t bound) judge(got float64) string {
	sign, met := "≤", got <= t.limit
	if t.least {
		sign, met = "≥", got >= t.limit
	}
	if !met {
		return fmt.Sprintf("%s %g, **missed**", sign, t.limit)
	}
	return fmt.Sprintf("%s %g, met", sign, t.limit)
}

// figure reports a result that has no peer.
func figure(b *testing.B, measure string, got float64, unit string, used cpu, target bound) {
	figureTable.figure(b, measure, got, unit, used, target)
}

func (t *table) figure(b *testing.B, measure string, got float64, unit string, used cpu, target bound) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(got, strings.ReplaceAll(unit, " ", "-"))
	t.add(measure, number(got)+" "+unit, used.String(), target.judge(got))
}

// compare reports Sluice's time over that of a peer. target is 0 if there is none.
func compare(b *testing.B, work string, w way, sluice, peer result, target float64) {
	c := comparison{
		Work:     work,
		Way:      w,
		Sluice:   sluice.sample(),
		CPU:      sluice.cpu().seconds(),
		PeerName: peer.name,
		Peer:     peer.sample(),
		Ratio:    sluice.median() / peer.median(),
		Target:   target,
	}
	measured[raced{work, w}] = sluice.median()
	compared = append(compared, c)
	into := contextTable
	if target > 0 {
		into = targetTable
		b.ReportMetric(c.Ratio, fmt.Sprintf("ratio-of-%g", target))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sluice.median(), "s")
	into.add(c.cells()...)
}
