//go:build systemd

package packaging

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// vars are the variables of the role that the tests set.
type vars struct {
	Dist        string              `json:"sluice_agent_dist"`
	Version     string              `json:"sluice_agent_version"`
	Client      string              `json:"sluice_agent_client"`
	Token       string              `json:"sluice_agent_token,omitempty"`
	Sources     []map[string]string `json:"sluice_agent_sources,omitempty"`
	Settings    json.RawMessage     `json:"sluice_agent_settings,omitempty"`
	Environment map[string]string   `json:"sluice_agent_environment,omitempty"`
}

// play runs the shipped playbook against the machine, as loudly as Ansible can, and
// fails the test if that shows a token. Ansible's "ssh" is a script that enters the machine.
func (m *machine) play(t *testing.T, v vars, flags ...string) rig.Result {
	t.Helper()
	dir, enter := testkit.TempDir(t), strings.Join(m.enter(), " ")
	script := func(name, text string) string {
		testkit.WriteInChild(t, "#!/bin/sh\n"+text+"\n", 0o755, filepath.Join(dir, name))
		return filepath.Join(dir, name)
	}
	v.Dist, v.Client = m.shared, script("sluice", "exec "+enter+` sluice "$@"`)
	encoded, err := json.Marshal(v)
	testkit.Must(t, err)
	testkit.WriteFile(t, dir+"/vars.json", string(encoded))
	testkit.WriteFile(
		t,
		dir+"/hosts",
		"[sandbox_hosts]\nhost-1 ansible_user=root ansible_python_interpreter=/usr/bin/python3\n",
	)
	env := []string{
		"ANSIBLE_SSH_EXECUTABLE=" + script("ssh", `for last; do :; done; exec `+enter+` sh -c "$last"`),
		"ANSIBLE_SSH_ARGS=",
		"ANSIBLE_SSH_TRANSFER_METHOD=piped",
		"ANSIBLE_PIPELINING=1",
		"ANSIBLE_HOME=" + dir,
		"ANSIBLE_LOCAL_TEMP=" + dir,
		"LC_ALL=C.UTF-8",
	}
	args := append(
		[]string{
			"-vvvv",
			"--diff",
			"-i",
			dir + "/hosts",
			"-e",
			"@" + dir + "/vars.json",
			rig.ModuleDir() + "/deploy/ansible/site.yml",
		},
		flags...)
	result := rig.Run(t, rig.Command(testkit.NeedProgram(t, "ansible-playbook"), env, args...))
	if shown := result.Stdout + result.Stderr; secretToken.MatchString(shown) || strings.Contains(shown, proxyPassword) {
		t.Errorf("the playbook shows a secret:\n%s", shown)
	}
	return result
}

const proxyPassword = "hunter2"

var (
	secretToken = regexp.MustCompile(`sluice_join_\w`)
	recap       = regexp.MustCompile(`(?m)^host-1 .* changed=(\d+) `)
)

// changes reports whether a playbook that succeeded changed anything.
func changes(t *testing.T, result rig.Result) bool {
	t.Helper()
	counts := recap.FindStringSubmatch(result.OK().Stdout)
	if counts == nil {
		t.Fatalf("no recap in:\n%s", result.Stdout)
	}
	return counts[1] != "0"
}
