package bench

// This file condenses the comparisons into the table of docs/performance.md, and draws its chart.

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// headline is a task that docs/performance.md shows. A featured one is also in the chart and in the README.
type headline struct {
	title    string
	task     raced
	featured bool
}

var headlines = []headline{
	{"Copy 512 MiB in", raced{largeWork, in}, true},
	{"Copy 512 MiB out", raced{largeWork, out}, false},
	{"Copy Go's source tree in", raced{treeWork, in}, true},
	{"Copy Go's source tree out", raced{treeWork, out}, false},
	{"Copy the tree in over a slow network", raced{farTreeWork, in}, false},
	{"Sync the tree in, 1 % of its files edited", raced{syncWork, in}, true},
	{"Sync 256 MiB in, 4 KiB of it changed", raced{deltaWork, in}, false},
	{"Copy 4 KiB in", raced{smallCommandWork, in}, true},
	{"Stat a file", raced{work: statWork}, true},
	{"Read 4 KiB", raced{work: readWork}, false},
	{"Search the tree for a string", raced{work: searchWork}, false},
}

// The columns of a summary.
const (
	sluiceColumn = iota
	relayedColumn
	directColumn
)

// entrant is a contender and its median. It is the zero value if its column has no contender.
type entrant struct {
	name    string
	seconds float64
}

// summary has Sluice's time at a task, and that of the fastest peer in each of the other columns.
type summary struct {
	headline
	columns [3]entrant
}

func summarize(all []comparison) (rows []summary, err error) {
	for _, h := range headlines {
		comparisons := ofTask(all, h.task)
		if len(comparisons) == 0 {
			return nil, fmt.Errorf("%s has no figures for %q", dataFile, h.title)
		}
		row := summary{headline: h}
		row.columns[sluiceColumn] = entrant{"Sluice", comparisons[0].Sluice.Seconds}
		for _, c := range comparisons {
			column := relayedColumn
			name, how, _ := strings.Cut(c.PeerName, "`, ")
			if how == "direct" || how == "local" {
				column = directColumn
				name += "`"
			}
			if best := row.columns[column]; best.seconds == 0 || c.Peer.Seconds < best.seconds {
				row.columns[column] = entrant{name, c.Peer.Seconds}
			}
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// extremes returns the shortest and the longest time in the row.
func (s summary) extremes() (fastest, slowest float64) {
	present := slices.DeleteFunc(slices.Clone(s.columns[:]), func(e entrant) bool { return e.seconds == 0 })
	slices.SortFunc(present, func(a, b entrant) int { return cmp.Compare(a.seconds, b.seconds) })
	return present[0].seconds, present[len(present)-1].seconds
}

func withUnit(seconds float64) string {
	if seconds < 1 {
		return number(seconds*1000) + " ms"
	}
	return number(seconds) + " s"
}

// summaryTable sets the fastest time of each row in bold.
func summaryTable(rows []summary) *table {
	t := &table{
		title:   "Summary",
		columns: "Task | Sluice | Fastest peer through a jump host | Fastest peer without a jump host",
	}
	for _, row := range rows {
		fastest, _ := row.extremes()
		cells := []string{row.title}
		for column, e := range row.columns {
			cell := withUnit(e.seconds)
			if e.seconds == fastest {
				cell = "**" + cell + "**"
			}
			switch {
			case e.seconds == 0:
				cell = "not measured"
			case column != sluiceColumn:
				cell += ", " + e.name
			}
			cells = append(cells, cell)
		}
		t.add(cells...)
	}
	return t
}

// The chart has no background. These colors have enough contrast with both a white and a black page.
const textColor = "#747b85"

var series = [3]struct{ legend, color string }{
	sluiceColumn:  {"Sluice", "#2f81f7"},
	relayedColumn: {"Fastest peer through a jump host", "#c77700"},
	directColumn:  {"Fastest peer without a jump host", "#8a919b"},
}

// drawChart returns an SVG with a group of bars for each row. The times differ a thousandfold between the rows, so each
// group has its own scale, which starts at zero.
func drawChart(rows []summary) string {
	const width, margin, longestBar, barHeight, lineHeight = 640, 8, 400, 12, 17
	var body strings.Builder
	y := margin
	text := func(x int, weight, words string) {
		const element = `<text x="%d" y="%d" font-weight="%s">%s</text>` + "\n"
		fmt.Fprintf(&body, element, x, y+barHeight-1, weight, html.EscapeString(words))
	}
	bar := func(x, length int, color, label string) {
		const element = `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>` + "\n"
		fmt.Fprintf(&body, element, x, y, length, barHeight, color)
		text(x+length+6, "normal", label)
	}

	for column, x := range []int{margin, 96, 350} {
		bar(x, barHeight, series[column].color, series[column].legend)
	}
	y += lineHeight
	for _, row := range rows {
		y += lineHeight
		text(margin, "bold", row.title)
		y += lineHeight
		_, slowest := row.extremes()
		for column, e := range row.columns {
			if e.seconds > 0 {
				length := max(int(longestBar*e.seconds/slowest), 1)
				bar(margin, length, series[column].color, withUnit(e.seconds)+", "+strings.ReplaceAll(e.name, "`", ""))
				y += lineHeight
			}
		}
	}
	y += lineHeight
	text(margin, "normal", "Shorter is faster. Each task has its own scale.")

	const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img"
 font-family="sans-serif" font-size="13" fill="%s">
<title>Median times of Sluice and its fastest peers</title>
%s</svg>
`
	return fmt.Sprintf(svg, width, y+lineHeight+margin, textColor, body.String())
}
