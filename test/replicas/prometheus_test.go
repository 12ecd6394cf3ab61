//go:build cluster

package replicas

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// prometheus is a real Prometheus that has the shipped alerts.
type prometheus struct {
	t   *testing.T
	url string
}

// startPrometheus scrapes the daemons twice a second, and lets every alert fire after one second.
func startPrometheus(t *testing.T, hubs []string, agent string) prometheus {
	dir := testkit.TempDir(t)
	rules := testkit.ReadFile(t, filepath.Join(rig.ModuleDir(), "deploy", "prometheus", "alerts.yml"))
	testkit.WriteFile(t, dir+"/alerts.yml", regexp.MustCompile(`(?m)^( +for:) \w+$`).ReplaceAllString(rules, "$1 1s"))
	testkit.WriteFile(t, dir+"/prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [alerts.yml]
scrape_configs:
  - {job_name: sluice-hub, static_configs: [{targets: ["%s"]}]}
  - {job_name: sluice-agent, static_configs: [{targets: ["%s"]}]}
`, strings.Join(hubs, `", "`), agent))
	address := "127.0.0.1:" + testkit.FreePort(t)
	server := rig.Launch(t, rig.Command(testkit.NeedProgram(t, "prometheus"), nil,
		"--config.file", dir+"/prometheus.yml", "--storage.tsdb.path", dir+"/data", "--web.listen-address", address))
	server.AwaitLog("Server is ready")
	return prometheus{t: t, url: "http://" + address}
}

// count returns how many series a query gives now. A query that Prometheus refuses fails the test.
func (p prometheus) count(query string) int {
	p.t.Helper()
	response, err := http.PostForm(p.url+"/api/v1/query", url.Values{"query": {query}})
	testkit.Must(p.t, err)
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	testkit.Must(p.t, json.NewDecoder(response.Body).Decode(&answer))
	if answer.Error != "" {
		p.t.Fatalf("%s: %s", query, answer.Error)
	}
	return len(answer.Data.Result)
}

// await waits until a query gives a series.
func (p prometheus) await(query string) {
	p.t.Helper()
	testkit.Eventually(p.t, "Prometheus has "+query, func() bool { return p.count(query) > 0 })
}

// checkDashboard checks that each query of the dashboard gives a series, and so does each metric that it names.
func (p prometheus) checkDashboard() {
	p.t.Helper()
	dashboard := rig.Decode[struct {
		Panels []struct {
			Title      string
			Datasource struct{ UID string }
			Targets    []struct{ Expr string }
		}
	}](p.t, testkit.ReadFile(p.t, filepath.Join(rig.ModuleDir(), "deploy", "grafana", "sluice.json")))
	if len(dashboard.Panels) == 0 {
		p.t.Fatal("the dashboard has no panel")
	}
	metric := regexp.MustCompile(`\b(sluice|process|go)_\w+`)
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 || panel.Datasource.UID != "${datasource}" {
			p.t.Errorf("the panel %q does not query the chosen data source", panel.Title)
		}
		for _, target := range panel.Targets {
			p.await(strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
			for _, name := range metric.FindAllString(target.Expr, -1) {
				p.await(name)
			}
		}
	}
}
