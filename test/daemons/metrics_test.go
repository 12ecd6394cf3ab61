package daemons

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// metricsRig is a rig whose daemons serve metrics, at hub and agent.
type metricsRig struct {
	*rig.Rig
	hub, agent string
}

func startWithMetrics(t *testing.T) metricsRig {
	hub, agent := "127.0.0.1:"+testkit.FreePort(t), "127.0.0.1:"+testkit.FreePort(t)
	const setting = "metrics_listen = %q"
	return metricsRig{
		rig.Start(t, rig.Options{HubConfig: fmt.Sprintf(setting, hub), AgentConfig: fmt.Sprintf(setting, agent)}),
		hub,
		agent,
	}
}

func awaitSamples(t *testing.T, address string, samples ...string) {
	t.Helper()
	for _, sample := range samples {
		testkit.Eventually(
			t,
			"there is "+sample,
			func() bool { return strings.Contains(rig.Scrape(t, address), "\nsluice_agent_"+sample+"\n") },
		)
	}
}

func TestTheAgentsMetricsCountAndNameNothing(t *testing.T) {
	t.Parallel()
	w := startWithMetrics(t)
	w.Agent.Sandbox("classified")
	testkit.WriteFile(t, w.Path("classified"), "12345")
	w.Sluice("cp", "classified", "classified:/").OK()
	w.Sluice("cp", "classified:/classified.not", ".").Fails(1, copywork.NotFound)
	awaitSamples(
		t,
		w.agent,
		`online 1`,
		`links_total 1`,
		`open_works 0`,
		`works_total{kind="in",state="done"} 1`,
		`work_bytes_total{kind="in"} 5`,
		`work_failures_total{code="not_found"} 1`,
		`work_failures_total{code="internal"} 0`,
	)
	if text := rig.Scrape(t, w.agent); strings.Contains(text, "classified") {
		t.Errorf("a name is in a label:\n%s", text)
	}
	w.Hub.Kill()
	awaitSamples(t, w.agent, "online 0")
	w.StartHub()
	awaitSamples(t, w.agent, "online 1", "links_total 2")

	second := newHost(t, "second", w.Token())
	second.configure(fmt.Sprintf("token_file = %q\nmetrics_listen = %q", second.tokenFile, w.agent))
	second.launch("run").Wait().Fails(1, copywork.Conflict, "metrics_listen")
}

func TestTheAlertsPassTheirTestsAndNameOnlyWhatIsServed(t *testing.T) {
	t.Parallel()
	promtool, dir := testkit.NeedProgram(t, "promtool"), filepath.Join(rig.ModuleDir(), "deploy", "prometheus")
	rig.Run(t, rig.Command(promtool, nil, "check", "rules", "--lint-fatal", dir+"/alerts.yml")).OK()
	rig.Run(t, rig.Command(promtool, nil, "test", "rules", dir+"/alerts_test.yml")).OK()
	rules, tests := testkit.ReadFile(t, dir+"/alerts.yml"), testkit.ReadFile(t, dir+"/alerts_test.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(tests, `alertname="`+alert[1]+`"`) {
			t.Errorf("%s has no test", alert[1])
		}
	}

	w := startWithMetrics(t)
	stranger := w.Command("provider", "ls")
	stranger.Env = append(stranger.Env, "SLUICE_KEY=wrong")
	rig.Run(t, stranger).Fails(1, copywork.Unauthenticated)
	withCertificate := "127.0.0.1:" + testkit.FreePort(t)
	settings := rig.WriteCertificate(t, testkit.TempDir(t), time.Now().Add(time.Hour))
	rig.Start(t, rig.Options{NoAgent: true, HubConfig: settings + fmt.Sprintf("metrics_listen = %q", withCertificate)})
	served := ""
	for _, address := range []string{w.hub, w.agent, withCertificate} {
		text, lint := rig.Scrape(t, address), rig.Command(promtool, nil, "check", "metrics")
		served, lint.Stdin = served+text, strings.NewReader(text)
		rig.Run(t, lint).OK()
	}
	selectors := regexp.MustCompile(`\b((?:sluice|process)_\w+)(?:\{(\w+)=~?"([^"]*)"\})?`).
		FindAllStringSubmatch(rules, -1)
	if len(selectors) == 0 {
		t.Fatal("the alerts name no metric")
	}
	for _, s := range selectors {
		series := `(?m)^` + s[1] + `[{ ]`
		if label := s[2]; label != "" && label != "job" { // Prometheus adds that one
			series += `.*\b` + label + `="(` + s[3] + `)"`
		}
		if !regexp.MustCompile(series).MatchString(served) {
			t.Errorf("nothing that is served matches %s", s[0])
		}
	}
}

func TestPrometheusAcceptsTheScrapeConfigOfTheHelmGuide(t *testing.T) {
	t.Parallel()
	config := filepath.Join(testkit.TempDir(t), "prometheus.yml")
	block := manual.Block(t, "docs/operating/helm.md", "scrape_configs")
	// Debian builds Prometheus without the discovery of pods, so this checks only the rest.
	const discovery = "kubernetes_sd_configs: [{role: pod, namespaces: {names: [sluice]}}]"
	testkit.WriteFile(t, config, manual.Adapt(t, block, discovery, "static_configs: []"))
	rig.Run(t, rig.Command(testkit.NeedProgram(t, "promtool"), nil, "check", "config", config)).OK()
}

func TestTheHubsMetrics(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + testkit.FreePort(t)
	r := rig.Start(t, rig.Options{HubConfig: fmt.Sprintf("metrics_listen = %q", address)})
	r.Enroll("absent")
	testkit.WriteFile(t, r.Path("f"), "content")
	r.Sluice("cp", "f", "box@host:/secret-name").OK()
	r.Sluice("cat", "box@host:/nosuch").Fails(1, copywork.NotFound)
	r.Sluice("ls", "box:/").Fails(1, copywork.SandboxAmbiguous)

	page := rig.Scrape(t, address)
	rig.Contains(
		t,
		page,
		`sluice_hub_works_total{kind="in",state="done"} 1`,
		`sluice_hub_work_bytes_total{kind="in"} 7`,
		`sluice_hub_work_failures_total{code="not_found"} 1`,
		`sluice_hub_refusals_total{code="sandbox_ambiguous",door="api"} 1`,
		`sluice_hub_providers{state="online"} 1`,
		`sluice_hub_providers{state="offline"} 1`,
		`sluice_hub_events_total{event="provider enrolled"} 2`,
	)
	for _, name := range []string{`"box`, `"host"`, "absent", "secret-name"} {
		if strings.Contains(page, name) {
			t.Errorf("%s is in a label", name)
		}
	}
}
