package fleet

import (
	"fmt"
	"strings"
)

// table collects a benchmark's results.
type table struct{ columns []*column }

type column struct {
	title string
	// labels lists the column's rows in order, and cells has the text for each label.
	labels []string
	cells  map[string]string
}

func (t *table) addColumn(title string) *column {
	c := &column{title: title, cells: map[string]string{}}
	t.columns = append(t.columns, c)
	return c
}

func (c *column) record(label, format string, args ...any) {
	c.labels = append(c.labels, label)
	c.cells[label] = fmt.Sprintf(format, args...)
}

// markdown takes the rows from the column that has the most. The other columns may lack some of them.
func (t *table) markdown() string {
	var labels []string
	text := "| Measure |"
	for _, c := range t.columns {
		text += " " + c.title + " |"
		if len(c.labels) > len(labels) {
			labels = c.labels
		}
	}
	text += "\n|---|" + strings.Repeat("---|", len(t.columns)) + "\n"
	for _, label := range labels {
		cells := []string{label}
		for _, c := range t.columns {
			cells = append(cells, c.cells[label])
		}
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text
}

func joinRounded(values []float64) string {
	var texts []string
	for _, value := range values {
		texts = append(texts, fmt.Sprintf("%.0f", value))
	}
	return strings.Join(texts, ", ")
}
