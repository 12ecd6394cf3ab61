package operating

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// record has the fields of an audit record that the tests look at.
type record struct {
	Event, Kind, Path, Key, From, Code, Operator, ID string
	KeyName                                          string `json:"key_name"`
	RequestID                                        string `json:"request_id"`
}

func audit(r *rig.Rig, flags ...string) (records []record) {
	r.T.Helper()
	for line := range strings.Lines(r.Sluice(append([]string{"audit", "--json"}, flags...)...).OK().Stdout) {
		records = append(records, rig.Decode[record](r.T, line))
	}
	return records
}

// get makes a request without the client, and returns its status.
func get(r *rig.Rig, url string, headers ...string) int {
	r.T.Helper()
	request, err := http.NewRequestWithContext(r.T.Context(), http.MethodGet, url, nil)
	testkit.Must(r.T, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	response, err := r.HTTP().Do(request)
	testkit.Must(r.T, err)
	testkit.Must(r.T, response.Body.Close())
	return response.StatusCode
}

func TestWhoReadThisFile(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Box, "data/hr/pay=secret", "data/hr/pay2=other", "data/hrx/pay=other", "link->/data/hr", "spare=x")
	treetest.Plant(t, r.Agent.Sandbox("other"), "data/hr/pay=other")
	treetest.Plant(t, r.Dir, "pay=new", "note=new")
	covering := []string{
		"cat box:/data/hr/pay",
		"stat box:/data/hr/pay",
		"cat -L box:/link/pay",
		"ls box:/data/hr",
		"ls -R box:/",
		"grep secret box:/data",
		"cp box:/data back",
		"sync box:/data/hr synced",
		"cp box:/data other:/copy",
		"cp pay box:/data/hr",
		"cp -L pay box:/link",
		"mv box:/data/hr box:/moved",
		"mv box:/moved box:/data/hr",
		"mv -L box:/spare box:/link/pay",
		"exec box -- true",
	}
	unrelated := []string{
		"cat box:/data/hr/pay2",
		"cat box:/data/hrx/pay",
		"cat other:/data/hr/pay",
		"stat box:/data/hr",
		"ls box:/data",
		"cp note box:/data/hr",
		"mkdir box:/data",
	}
	run := func(line string) rig.Result {
		return r.Sluice(append([]string{"--request-id", line}, strings.Fields(line)...)...)
	}
	for _, line := range slices.Concat(unrelated, covering) {
		if result := run(line); !strings.HasPrefix(line, "exec") { // A folder runs no command, but the attempt counts.
			result.OK()
		}
	}
	// These bytes leave the hub after their work has ended.
	kept := run("cp --detach box:/data").OK().Line()
	bundle := run("bundle create box:/data/hr").OK().Line()
	link := run("ticket get box:/data/hr/pay").OK().Line()
	reusable := run("ticket get --reusable box:/data/hr/pay").OK().Line()
	fetches := []string{"work get " + kept + " fetched", "bundle get " + bundle + " unbundled"}
	for _, line := range fetches {
		run(line).OK()
	}
	rig.Equal(t, "the ticket's status", get(r, link, "X-Request-Id: bearer"), http.StatusOK)
	rig.Equal(t, "the reusable ticket's status", get(r, reusable, "X-Request-Id: reuser"), http.StatusOK)
	// The caller of a follow leaves before its receipt.
	follow := launch(r, "follow", "cat", "--follow", "-L", "box:/link/pay")
	testkit.Eventually(t, "the follow has begun", func() bool { return follow.Stdout() != "" })
	follow.Kill()

	found := map[string]bool{}
	for _, record := range audit(r, "--path", "/data/hr/pay", "--sandbox", "box") {
		found[record.RequestID] = true
		if record.Key == "" || record.KeyName != "admin" || record.From != "127.0.0.1" {
			t.Errorf("this record does not say who it was: %+v", record)
		}
	}
	for _, line := range slices.Concat(covering, fetches, []string{"bearer", "reuser", "follow"}) {
		if !found[line] {
			t.Errorf("%q is not found", line)
		}
	}
	for _, line := range unrelated {
		if found[line] {
			t.Errorf("%q is found", line)
		}
	}
	rig.Contains(t, r.Sluice("audit", "--path", "/data/hrx").OK().Stdout, "box@host:/data/hrx/pay", "(admin)", "127.0.0.1")
}

func TestRecordsNameTheKeyAndTheTrueAddress(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: `trusted_proxies = ["127.0.0.1", " 10.0.0.0/8"]`})
	revoked := r.CreateKey(r.Config.Key, "--allow", "read", "--name", "old laptop")
	r.Sluice("key", "revoke", revoked.ID).OK()
	expired := r.CreateKey(r.Config.Key, "--allow", "read", "--name", "last week", "--ttl", "1ns")
	for _, key := range []client.Key{revoked, expired} {
		// The caller has made up the first address, and the last is that of an inner proxy.
		get(r, r.URL+"/v1/sandboxes/box/file?path=/pay", "Authorization: Bearer "+key.Secret,
			"X-Forwarded-For: 192.0.2.1, 198.51.100.7", "X-Forwarded-For: 10.1.2.3")
		// A guess at the secret must not be blamed on the key's owner.
		get(r, r.URL+"/v1/whoami", "Authorization: Bearer "+key.Secret+"x")
		want := record{
			Event:   "refused",
			Path:    "/pay",
			Key:     key.ID,
			KeyName: key.Name,
			From:    "198.51.100.7",
			Code:    "unauthenticated",
		}
		if got := audit(r, "--key", key.ID); len(got) != 1 || got[0] != want {
			t.Errorf("the records are %+v, want %+v", got, want)
		}
	}
	rig.Equal(t, "the count of attempts on the path", len(audit(r, "--path", "box@host:/pay")), 2)

	reader := r.CreateKey(r.Config.Key, "--allow", "read")
	r.SluiceAs(reader.Secret, "mv", "box:/here", "box:/there").Fails(1, copywork.Forbidden)
	rig.Equal(t, "the count of refused moves", len(audit(r, "--path", "/there")), 1)
	others := r.Sluice("cp", "--detach", "box:/").OK().Line()
	r.SluiceAs(reader.Secret, "work", "get", others, "stolen").Fails(1, copywork.NotFound)
	rig.Contains(t, r.Sluice("audit", "--json", "--event", "refused", "--key", reader.ID).OK().Stdout, others)

	writer := r.CreateKey(r.Config.Key, "--allow", "write")
	testkit.WriteFile(t, r.Path("large"), testkit.NoiseString(1, 1<<20))
	for range 5 {
		r.SluiceAs(writer.Secret, "cp", "--detach", "large", "box:/").OK()
	}
	r.RestartHub() // This waits for the requests that the client has left behind.
	if refusals := audit(r, "--event", "refused", "--key", writer.ID); len(refusals) != 0 {
		t.Errorf("the detached copies have left false refusals: %+v", refusals)
	}
}

func TestARefusedTicketIsFoundByItsPathInBase64(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	reader := r.CreateKey(r.Config.Key, "--allow", "read")
	body, err := json.Marshal(wire.TicketRequest{Sandbox: "box", Direction: copywork.KindIn, PathB64: []byte("/dir/\xff")})
	testkit.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.URL+"/v1/tickets", bytes.NewReader(body))
	testkit.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+reader.Secret)
	response, err := r.HTTP().Do(request)
	testkit.Must(t, err)
	testkit.Must(t, response.Body.Close())
	got := audit(r, "--path", "/dir")
	if len(got) != 1 || got[0].Code != "forbidden" || got[0].Path != copywork.Printable("/dir/\xff") {
		t.Errorf("the records are %+v", got)
	}
}

func TestTheRecordOfAChangeCommitsWithIt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	r.Arm(t, "hub.ended")
	change := launch(r, "change", "mkdir", "box:/dir")
	r.AwaitStep(t, "hub.ended")
	key := r.CreateKey(r.Config.Key, "--allow", "read")
	r.Hub.Kill()
	r.Release("hub.ended")
	r.StartHub()
	change.Wait().OK()
	rig.Equal(t, "the count of the work's records", len(audit(r, "--path", "/dir", "--event", "work ended")), 1)
	rig.Equal(t, "the key in the record", audit(r, "--event", "key created")[0].ID, key.ID)
}

func TestAuditAndUsageHaveFilters(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Agent.Sandbox("other")
	key := r.CreateKey(r.Config.Key, "--allow", "read,write", "--name", "ci")
	testkit.WriteFile(t, r.Path("file"), strings.Repeat("x", 1000))
	r.SluiceAs(key.Secret, "cp", "file", "box:/").OK()
	between := time.Now().Format(time.RFC3339Nano)
	r.SluiceAs(key.Secret, "cat", "box:/file", "--bytes", "0-99").OK()
	r.SluiceAs(key.Secret, "stat", "box:/file").OK()
	r.Sluice("stat", "other:/missing").Fails(1, copywork.NotFound)

	for filter, want := range map[string]int{
		"--key " + key.ID:                         3,
		"--key " + key.ID + " --limit 2":          2,
		"--key " + key.ID + " --since " + between: 2,
		"--key " + key.ID + " --until " + between: 1,
		"--sandbox oth*@host --since 1h":          1,
		"--until 2020-01-01":                      0,
		"--since 9999-01-01":                      0,
	} {
		rig.Equal(t, "the count for "+filter, len(audit(r, strings.Fields(filter)...)), want)
	}
	r.Sluice("audit", "--since", "2027").Fails(2, copywork.InvalidRequest, "a duration")
	r.Sluice("audit", "--since", "1h", "--until", "2h").Fails(1, copywork.InvalidRequest, "before until")
	r.Sluice("audit", "--event", "work_ended").Fails(1, copywork.InvalidRequest, "work ended")
	r.Sluice("audit", "--key", "ci").Fails(1, copywork.InvalidRequest, "not its name")
	r.Sluice("audit", "--path", "/a/../b").Fails(1, copywork.InvalidPath)
	r.SluiceAs(key.Secret, "audit").Fails(1, copywork.Forbidden, "observe")

	ci := client.Usage{Calls: 3, Bytes: 1100, BytesIn: 1000, BytesOut: 100}
	for _, c := range []struct {
		flags string
		want  func(*client.Usage)
	}{
		{"--by key --sandbox box", func(u *client.Usage) { u.Key, u.KeyName = key.ID, "ci" }},
		{"--by sandbox --key " + key.ID, func(u *client.Usage) { u.Sandbox = "box@host" }},
		{"--by provider", func(u *client.Usage) { u.Provider, u.Calls, u.Failures = "host", 4, 1 }},
		{"--by provider --until " + between, func(u *client.Usage) {
			*u = client.Usage{Provider: "host", Calls: 1, Bytes: 1000, BytesIn: 1000}
		}},
	} {
		want := ci
		c.want(&want)
		printed := r.Sluice(append([]string{"usage", "--json"}, strings.Fields(c.flags)...)...).OK().Stdout
		if got := rig.Decode[[]client.Usage](t, printed); len(got) != 1 || got[0] != want {
			t.Errorf("%s gives %+v, want %+v", c.flags, got, want)
		}
	}
}

func TestAFloodOfReadsDoesNotPushOutAChange(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: "[limits]\nmax_audit_records = 5\n"})
	r.Sluice("mkdir", "box:/dir").OK()
	c := r.Client(r.Config)
	for range 20 {
		_, err := c.Stat(t.Context(), client.Remote{Sandbox: "box", Path: "/dir"})
		testkit.Must(t, err)
	}
	testkit.Eventually(t, "the change and five reads are left", func() bool {
		records := audit(r, "--path", "/dir")
		return len(records) == 6 && records[5].Kind == "mkdir"
	})
	rig.Equal(t, "the count of reads in the log", r.Audit().Count(rig.AuditEvent{Kind: "stat"}), 20)
}

func TestDownloadsOfABundleDoNotPushOutAChange(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true, HubConfig: "[limits]\nmax_audit_records = 5\n"})
	testkit.WriteFile(t, r.Path("file"), "content")
	content := r.URL + "/v1/bundles/" + r.Sluice("bundle", "create", "file").OK().Line() + "/content"
	for range 20 {
		rig.Equal(t, "the download's status", get(r, content, "Authorization: Bearer "+r.Config.Key), http.StatusOK)
	}
	testkit.Eventually(
		t,
		"five downloads are left",
		func() bool { return len(audit(r, "--event", "bundle fetched")) == 5 },
	)
	rig.Equal(t, "the count of the upload's records", len(audit(r, "--event", "work ended")), 1)
}

func TestAMovedLogIsReopenedAndCommandsOnTheHubAreRecorded(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	log := filepath.Join(r.HubDir, "audit.log")
	r.Token()
	testkit.Must(t, os.Rename(log, log+".1"))
	r.NewKey("read")
	onHub := func(args ...string) {
		rig.Run(t, r.Daemon("sluice-hub", append(args, "--state-dir", r.HubDir)...)).OK()
	}
	onHub("admin-key")
	onHub("ca", "request")
	onHub("ca", "rotate")
	r.Token()

	want := []string{"key created", "admin key created", "ca rotation requested", "ca rotated", "join token created"}
	var logged []string
	for _, event := range r.Audit() {
		logged = append(logged, event.Event)
	}
	rig.Equal(t, "the new log", strings.Join(logged, ", "), strings.Join(want, ", "))
	rig.Equal(t, "the count of lines in the moved log", strings.Count(testkit.ReadFile(t, log+".1"), "\n"), 1)
	for _, event := range want[1:4] {
		if got := audit(r, "--event", event, "--limit", "1"); len(got) != 1 || got[0].Operator == "" {
			t.Errorf("the records of %q are %+v", event, got)
		}
	}
}
