package bench

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func renderRecorded(t *testing.T, root string) map[string]string {
	recorded, err := readComparisons(root)
	testkit.Must(t, err)
	files, err := render(root, recorded)
	testkit.Must(t, err)
	return files
}

func TestTheManualShowsTheRecordedFigures(t *testing.T) {
	for name, want := range renderRecorded(t, moduleRoot) {
		if !*update && testkit.ReadFile(t, filepath.Join(moduleRoot, name)) != want {
			t.Errorf("%s does not match the recorded figures; run go test ./test/bench -update", name)
		}
	}
}

func TestRecordingReplacesOnlyTheTasksThatWereMeasured(t *testing.T) {
	root := testkit.TempDir(t)
	for name, text := range renderRecorded(t, moduleRoot) {
		path := filepath.Join(root, name)
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testkit.WriteFile(t, path, text)
	}
	before, err := readComparisons(root)
	testkit.Must(t, err)

	task := raced{largeWork, in}
	against := func(peer string, seconds float64) comparison {
		return comparison{
			Work:     task.work,
			Way:      task.way,
			Sluice:   sample{Seconds: 2},
			PeerName: peer,
			Peer:     sample{Seconds: seconds},
		}
	}
	missed := against("`a | b`", 4)
	missed.Ratio = 0.5
	missed.Target = 0.4
	fresh := []comparison{against("`slow`", 8), missed, against("`cp`, local", 0.5)}
	testkit.Must(t, record(root, fresh))

	for name, want := range map[string]string{
		"README.md":                    "| Copy 512 MiB in | 2.00 s | 4.00 s, `a \\| b` | **500 ms**, `cp` |",
		"docs/performance.md":          "| Copy 512 MiB in | 2.00 s | 4.00 s, `a \\| b` | **500 ms**, `cp` |",
		"docs/internals/benchmarks.md": "| `a \\| b` | 4.00 (one run) | 0.500 | ≤ 0.4, **missed** |",
		chartFile:                      ">4.00 s, a | b<",
	} {
		if !strings.Contains(testkit.ReadFile(t, filepath.Join(root, name)), want) {
			t.Errorf("%s lacks %s", name, want)
		}
	}
	after, err := readComparisons(root)
	testkit.Must(t, err)
	untouched := slices.DeleteFunc(before, func(c comparison) bool { return c.task() == task })
	if want := slices.Concat(fresh, untouched); !slices.Equal(after, want) {
		t.Errorf("the data file has\n%v\nwant\n%v", after, want)
	}
}

func TestTheChartsBarsAreProportionalToTheTimes(t *testing.T) {
	chart := drawChart([]summary{
		{headline{title: "<three>"}, [3]entrant{{"Sluice", 1}, {"`a & b`", 4}, {"`c`", 2}}},
		{headline{title: "two"}, [3]entrant{{"Sluice", 0.002}, {"`d`", 0.001}}},
	})
	var svg struct {
		Bars []struct {
			Width int `xml:"width,attr"`
		} `xml:"rect"`
		Labels []string `xml:"text"`
	}
	testkit.Must(t, xml.Unmarshal([]byte(chart), &svg))
	var widths []int
	for _, bar := range svg.Bars[len(series):] { // The legend comes first.
		widths = append(widths, bar.Width)
	}
	if want := []int{100, 400, 200, 400, 200}; !slices.Equal(widths, want) {
		t.Errorf("the bars are %v long, want %v", widths, want)
	}
	rig.Equal(t, "the labels", strings.Join(svg.Labels[len(series):len(svg.Labels)-1], "; "),
		"<three>; 1.00 s, Sluice; 4.00 s, a & b; 2.00 s, c; two; 2.00 ms, Sluice; 1.00 ms, d")
}
