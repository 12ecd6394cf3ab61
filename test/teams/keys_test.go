package teams

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// team is a hub with the sandboxes a-1, a-2 and b-1, each of which has the file /f.
type team struct {
	*rig.Rig
	t     *testing.T
	admin string
}

func TestKeysForTeams(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	for _, name := range []string{"a-1", "a-2", "b-1"} {
		testkit.WriteFile(t, r.Agent.Sandbox(name)+"/f", "content")
	}
	for name, test := range map[string]func(team){
		"SeveralGlobs":                     team.severalGlobs,
		"BadLimitsAreRefused":              team.badLimitsAreRefused,
		"AnObserverSeesNoFile":             team.anObserverSeesNoFile,
		"AnObserverSeesNoMoreThanItsMaker": team.anObserverSeesNoMoreThanItsMaker,
		"ALimitedAdminMakesNarrowerKeys":   team.aLimitedAdminMakesNarrowerKeys,
		"ALimitedAdminManagesItsFamily":    team.aLimitedAdminManagesItsFamily,
		"RevocationCanCascade":             team.revocationCanCascade,
		"RotationKeepsTheKey":              team.rotationKeepsTheKey,
		"ARepeatUndoesNoLaterRotation":     team.aRepeatUndoesNoLaterRotation,
		"TheOldSecretEndsWithItsGrace":     team.theOldSecretEndsWithItsGrace,
		"OnlyAPossibleMakerRotates":        team.onlyAPossibleMakerRotates,
		"ARateLimitIsAnsweredWith429":      team.aRateLimitIsAnsweredWith429,
		"ATicketsOffsetHasItsOwnRateLimit": team.aTicketsOffsetHasItsOwnRateLimit,
		"TheClientHonoursARateLimit":       team.theClientHonoursARateLimit,
		"AQuotaOfItsOwn":                   team.aQuotaOfItsOwn,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(team{r.For(t), t, r.Config.Key})
		})
	}
}

// key makes a key as maker, with flags that are separated by spaces.
func (m team) key(maker, flags string) client.Key {
	m.t.Helper()
	return m.CreateKey(maker, strings.Fields(flags)...)
}

// as runs a command line of sluice, whose words are separated by spaces.
func (m team) as(key client.Key, line string) rig.Result {
	m.t.Helper()
	return m.SluiceAs(key.Secret, strings.Fields(line)...)
}

// call makes a request without the client, and decodes the answer. The idempotency key of a POST is its path.
func (m team) call(secret, method, path, body string, answer any) (status int) {
	m.t.Helper()
	request, err := http.NewRequestWithContext(m.t.Context(), method, m.URL+path, strings.NewReader(body))
	testkit.Must(m.t, err)
	request.Header.Set("Authorization", "Bearer "+secret)
	if method == http.MethodPost {
		request.Header.Set("Idempotency-Key", path)
	}
	response, err := m.HTTP().Do(request)
	testkit.Must(m.t, err)
	defer response.Body.Close()
	testkit.Must(m.t, json.NewDecoder(response.Body).Decode(answer))
	return response.StatusCode
}

// keptOutput makes a detached copy out, and returns its id.
func (m team) keptOutput(key client.Key, sandbox string) string {
	m.t.Helper()
	return m.as(key, "cp --detach "+sandbox+":/f").OK().Line()
}

// lists checks which of some ids a command prints.
func (m team) lists(key client.Key, line string, want map[string]bool) {
	m.t.Helper()
	printed := m.as(key, line).OK().Stdout
	for id, listed := range want {
		if strings.Contains(printed, id) != listed {
			m.t.Errorf("%q lists %s: %t, want %t\n%s", line, id, !listed, listed, printed)
		}
	}
}

func (m team) severalGlobs() {
	key := m.key(m.admin, "--allow read --sandbox a-1 --sandbox b-*@host --sandbox a-2@elsewhere")
	rig.Equal(m.t, "sandbox", key.Sandbox, "a-1,b-*@host,a-2@elsewhere")
	rig.Equal(m.t, "the count of sandboxes", len(key.Sandboxes), 3)
	m.as(key, "cat a-1:/f").OK()
	m.as(key, "cat b-1:/f").OK()
	// One glob has the name and another has the provider, but none has both.
	m.as(key, "cat a-2@host:/f").Fails(1, copywork.Forbidden)
	m.lists(key, "sandbox ls", map[string]bool{"a-1": true, "b-1": true, "a-2": false})
}

func (m team) badLimitsAreRefused() {
	admin := client.Key{Secret: m.admin}
	m.as(admin, "key create --allow exec --path /out").Fails(1, copywork.InvalidRequest, "exec or admin")
	m.as(admin, "key create --allow admin --path /out").Fails(1, copywork.InvalidRequest, "exec or admin")
	m.as(admin, "key create --allow read,observe --path /out").Fails(1, copywork.InvalidRequest, "observe")
	m.as(admin, "key create --allow read --path out").Fails(1, copywork.InvalidPath)
	m.as(admin, "key create --allow read --path /out/*").Fails(1, copywork.InvalidPath, "wildcard")
	m.as(admin, "key create --allow read --path /out/..").Fails(1, copywork.InvalidPath)
	m.as(admin, "key create --allow read --rate 0.01").Fails(1, copywork.InvalidRequest, "at least 0.1")
	m.as(admin, "key create --allow read --rate 0").Fails(2, copywork.InvalidRequest, "such as 10")
	for _, flag := range []string{"--path=", "--sandbox=", "--quota=0"} {
		m.as(admin, "key create --allow read "+flag).Fails(2, copywork.InvalidRequest, "cannot be empty")
	}
}

func (m team) anObserverSeesNoFile() {
	reader := m.key(m.admin, "--allow read")
	inside, outside := m.keptOutput(reader, "a-1"), m.keptOutput(reader, "b-1")

	observer := m.key(m.admin, "--allow observe")
	m.lists(observer, "provider ls", map[string]bool{"host": true})
	m.lists(observer, "work ls --key "+reader.ID, map[string]bool{inside: true, outside: true})
	m.lists(observer, "audit --key "+reader.ID, map[string]bool{inside: true, outside: true})
	m.lists(observer, "usage", map[string]bool{reader.ID: true})
	for _, line := range []string{"cat a-1:/f", "stat a-1:/f", "ls a-1:/", "key ls", "provider cordon host"} {
		m.as(observer, line).Fails(1, copywork.Forbidden)
	}

	// Reading its own sandboxes does not let an observer at another key's outputs.
	limited := m.key(m.admin, "--allow observe,read --sandbox a-*")
	m.lists(limited, "work ls", map[string]bool{inside: true, outside: false})
	m.lists(limited, "audit", map[string]bool{inside: true, outside: false, "key created": false})
	m.as(limited, "work show "+inside).OK()
	m.as(limited, "work show "+outside).Fails(1, copywork.NotFound)
	m.as(limited, "work get "+inside+" -").Fails(1, copywork.NotFound)
	m.as(limited, "work cancel "+inside).Fails(1, copywork.NotFound)

	// A cursor must not tell of the records that are hidden.
	hidden := m.key(m.admin, "--allow read")
	config := m.Config
	config.Key = hidden.Secret
	c := m.Client(config)
	for range 25 {
		_, err := c.Stat(m.t.Context(), client.Remote{Sandbox: "b-1", Path: "/f"})
		testkit.Must(m.t, err)
	}
	var page wire.Page[json.RawMessage]
	m.call(limited.Secret, http.MethodGet, "/v1/audit?limit=1&key="+hidden.ID, "", &page)
	if len(page.Items) > 0 || page.Next != "" {
		m.t.Errorf("the page of hidden records is %+v", page)
	}
}

func (m team) anObserverSeesNoMoreThanItsMaker() {
	lead := m.key(m.admin, "--allow admin --sandbox a-*")
	own := m.keptOutput(m.key(lead.Secret, "--allow read --sandbox a-1"), "a-1")
	strangers := m.keptOutput(m.key(m.admin, "--allow read"), "a-1")
	deputy := m.key(lead.Secret, "--allow admin,observe --sandbox a-*")
	for _, maker := range []client.Key{lead, deputy} {
		observer := m.key(maker.Secret, "--allow observe --sandbox a-*")
		m.lists(observer, "work ls", map[string]bool{own: true, strangers: false})
		m.lists(observer, "audit", map[string]bool{own: true, strangers: false})
		m.as(observer, "work show "+strangers).Fails(1, copywork.NotFound)
	}
}

func (m team) aLimitedAdminMakesNarrowerKeys() {
	lead := m.key(m.admin, "--allow admin --sandbox a-* --sandbox b-1@host --rate 1000 --quota 1GiB --ttl 1h")
	made := m.key(lead.Secret, "--allow read --sandbox a-1* --sandbox b-1@host --path /out")
	rig.Equal(m.t, "the creator", made.CreatedBy, lead.ID)
	rig.Equal(m.t, "the rate limit", made.RateLimit, 1000)
	rig.Equal(m.t, "the quota", made.QuotaBytes, 1<<30)
	rig.Equal(m.t, "the expiry", made.ExpiresAt, lead.ExpiresAt)
	for _, wider := range []string{
		"", "--sandbox *", "--sandbox b-1", "--sandbox a-1 --sandbox c", "--sandbox a-1 --rate 1001", "--sandbox a-1 --quota 2GiB",
	} {
		m.as(lead, "key create --allow read "+wider).Fails(1, copywork.Forbidden)
	}
	plain := m.key(m.admin, "--allow admin --sandbox a-*")
	m.as(plain, "key create --allow read --sandbox a-1 --quota 2TiB").Fails(1, copywork.Forbidden, "quota")
	for _, everySandbox := range []string{"*@*", "**"} {
		notOfTheFleet := m.key(m.admin, "--allow admin --sandbox "+everySandbox)
		m.as(notOfTheFleet, "token create").Fails(1, copywork.Forbidden)
		m.as(notOfTheFleet, "key create --allow admin --sandbox *").Fails(1, copywork.Forbidden)
	}
}

func (m team) aLimitedAdminManagesItsFamily() {
	lead := m.key(m.admin, "--allow admin --sandbox a-*")
	child := m.key(lead.Secret, "--allow admin --sandbox a-1")
	grandchild := m.key(child.Secret, "--allow read --sandbox a-1")
	stranger := m.key(m.admin, "--allow read --sandbox a-1")
	own, strangers := m.keptOutput(grandchild, "a-1"), m.keptOutput(stranger, "a-1")

	// Another replica may take a moment to store a key's last use.
	testkit.Eventually(m.t, "the list says when each key was used", func() bool {
		listed := rig.Decode[[]client.Key](m.t, m.as(lead, "key ls --json").OK().Stdout)
		rig.Equal(m.t, "the count of keys", len(listed), 3)
		return !slices.ContainsFunc(listed, func(key client.Key) bool { return key.UsedAt.IsZero() })
	})
	m.lists(lead, "work ls", map[string]bool{own: true, strangers: false})
	m.lists(lead, "audit", map[string]bool{own: true, strangers: false})
	m.lists(lead, "usage", map[string]bool{grandchild.ID: true, stranger.ID: false})
	rig.Equal(m.t, "the output", m.as(lead, "work get "+own+" -").OK().Stdout, "content")
	m.as(lead, "work show "+strangers).Fails(1, copywork.NotFound)
	m.as(lead, "key revoke "+stranger.ID).Fails(1, copywork.NotFound)
	m.as(child, "key revoke "+lead.ID).Fails(1, copywork.NotFound)
	m.as(lead, "key revoke "+grandchild.ID).OK()
	m.as(grandchild, "whoami").Fails(1, copywork.Unauthenticated, "revoked")
}

func (m team) revocationCanCascade() {
	admin := client.Key{Secret: m.admin}
	lead := m.key(m.admin, "--allow admin --sandbox a-*")
	child := m.key(lead.Secret, "--allow admin --sandbox a-1")
	grandchild := m.key(child.Secret, "--allow read --sandbox a-1")
	following := m.follow(grandchild)

	m.as(admin, "key revoke "+child.ID).OK()
	m.as(grandchild, "whoami").OK()
	rig.Contains(m.t, m.as(admin, "key revoke --cascade "+lead.ID).OK().Stdout, "2 keys made from it")
	m.as(grandchild, "whoami").Fails(1, copywork.Unauthenticated, "revoked")
	following.Wait().Fails(1, copywork.Unauthenticated, "revoked")
}

// follow starts a request that lasts.
func (m team) follow(key client.Key) *rig.Process {
	cmd := m.Command("cat", "--follow", "a-1:/f")
	cmd.Env = append(cmd.Env, "SLUICE_KEY="+key.Secret)
	p := rig.Launch(m.t, cmd)
	testkit.Eventually(m.t, "the follow has begun", func() bool { return p.Stdout() == "content" })
	return p
}

func (m team) rotate(key client.Key, grace string) client.Key {
	m.t.Helper()
	key.Secret = m.Sluice("key", "rotate", key.ID, "--grace", grace).OK().Line()
	return key
}

func (m team) rotationKeepsTheKey() {
	old := m.key(m.admin, "--allow read,write")
	kept := m.keptOutput(old, "a-1")
	first := m.as(old, "mkdir --json --id once a-2:/rotated").OK().Receipt()

	rotated := m.rotate(old, "1h")
	if rotated.Secret == old.Secret {
		m.t.Fatal("the secret is the same")
	}
	m.as(old, "whoami").OK()
	rig.Contains(m.t, m.as(rotated, "whoami").OK().Stdout, old.ID)
	rig.Equal(m.t, "the output", m.as(rotated, "work get "+kept+" -").OK().Stdout, "content")
	rig.Equal(m.t, "the repeated work", m.as(rotated, "mkdir --json --id once a-2:/rotated").OK().Receipt().ID, first.ID)

	// A second rotation ends the first one's grace.
	m.rotate(rotated, "1h")
	m.as(old, "whoami").Fails(1, copywork.Unauthenticated)
}

func (m team) aRepeatUndoesNoLaterRotation() {
	post := func(path, body string) (status int, key client.Key) {
		status = m.call(m.admin, http.MethodPost, path, body, &key)
		return status, key
	}
	const creation = `{"allow": ["read"]}`
	_, key := post("/v1/keys", creation)
	rotation := "/v1/keys/" + key.ID + "/rotate"
	for range 2 {
		_, rotated := post(rotation, "{}")
		m.as(rotated, "whoami").OK()
	}
	latest := m.rotate(key, "0")
	for path, body := range map[string]string{"/v1/keys": creation, rotation: "{}"} {
		status, _ := post(path, body)
		rig.Equal(m.t, "the status of "+path, status, http.StatusConflict)
	}
	m.as(latest, "whoami").OK()
}

func (m team) theOldSecretEndsWithItsGrace() {
	for _, grace := range []string{"0", "1s"} {
		old := m.key(m.admin, "--allow read")
		before := m.follow(old)
		rotated := m.rotate(old, grace)
		after := m.follow(rotated)
		before.Wait().Fails(1, copywork.Unauthenticated, "rotated")
		m.as(old, "whoami").Fails(1, copywork.Unauthenticated, "rotated")
		if after.Exited() {
			m.t.Errorf("a request with the new secret has ended: %s", after.Log())
		}
	}
}

func (m team) onlyAPossibleMakerRotates() {
	lasting := m.key(m.admin, "--allow read --sandbox a-1")
	m.as(lasting, "key rotate "+lasting.ID).Fails(1, copywork.Forbidden)
	m.as(m.key(m.admin, "--allow admin --ttl 1h"), "key rotate "+lasting.ID).Fails(1, copywork.Forbidden, "lasts longer")
	m.as(m.key(m.admin, "--allow admin --rate 100"), "key rotate "+lasting.ID).Fails(1, copywork.Forbidden, "a second")
	lead := m.key(m.admin, "--allow admin --sandbox a-*")
	m.as(lead, "key rotate "+lasting.ID).Fails(1, copywork.NotFound)
	made := m.key(lead.Secret, "--allow read --sandbox a-1")
	m.as(lead, "key rotate "+made.ID).OK()
	m.as(lead, "key revoke "+made.ID).OK()
	m.as(lead, "key rotate "+made.ID).Fails(1, copywork.Conflict, "revoked")
}

func (m team) aRateLimitIsAnsweredWith429() {
	ask := func(secret string) (status int, header http.Header) {
		request, err := http.NewRequestWithContext(m.t.Context(), http.MethodGet, m.URL+"/v1/whoami", nil)
		testkit.Must(m.t, err)
		request.Header.Set("Authorization", "Bearer "+secret)
		response, err := m.HTTP().Do(request)
		testkit.Must(m.t, err)
		testkit.Must(m.t, response.Body.Close())
		return response.StatusCode, response.Header
	}
	limited, free := m.key(m.admin, "--allow read --rate 0.1"), m.key(m.admin, "--allow read")
	var refusal *http.Response
	for range 20 {
		status, _ := ask(free.Secret)
		rig.Equal(m.t, "the status without a limit", status, http.StatusOK)
		if status, header := ask(limited.Secret); status != http.StatusOK {
			refusal = &http.Response{StatusCode: status, Header: header}
		}
	}
	if refusal == nil {
		m.t.Fatal("no request was refused")
	}
	cmd := m.Command("cat", "a-1:/f", "a-1:/f")
	cmd.Env = append(cmd.Env, "SLUICE_KEY="+limited.Secret)
	rig.Launch(m.t, cmd).AwaitLog("sluice: waiting for this key's rate limit")
	rig.Equal(m.t, "the status", refusal.StatusCode, http.StatusTooManyRequests)
	if seconds, err := strconv.Atoi(refusal.Header.Get("Retry-After")); err != nil || seconds < 1 || seconds > 10 {
		m.t.Errorf("Retry-After is %q", refusal.Header.Get("Retry-After"))
	}
}

// The HEAD with which a bearer resumes an upload must not use up the request that is to bring the bytes.
func (m team) aTicketsOffsetHasItsOwnRateLimit() {
	key := m.key(m.admin, "--allow write --rate 0.1")
	link := m.as(key, "ticket put a-2:/by-limited-ticket").OK().Line()
	send := func(method string) (status int) {
		request, err := http.NewRequestWithContext(m.t.Context(), method, link, nil)
		testkit.Must(m.t, err)
		response, err := m.HTTP().Do(request)
		testkit.Must(m.t, err)
		testkit.Must(m.t, response.Body.Close())
		return response.StatusCode
	}
	status := http.StatusOK
	testkit.Eventually(m.t, "a HEAD is refused", func() bool {
		status = send(http.MethodHead)
		return status != http.StatusOK
	})
	rig.Equal(m.t, "the status of the refused HEAD", status, http.StatusServiceUnavailable)
	rig.Equal(m.t, "the status of the upload", send(http.MethodPut), http.StatusOK)
}

func (m team) theClientHonoursARateLimit() {
	key := m.key(m.admin, "--allow read,write --rate 10")
	c := m.ClientAs(key.Secret)
	content := testkit.NoiseString(1, 200<<10)
	var copies sync.WaitGroup
	const files = 5
	for i := range files {
		copies.Go(func() {
			file := client.Remote{Sandbox: "a-2", Path: fmt.Sprint("/limited-", i)}
			_, writeErr := c.WriteFile(m.t.Context(), file, strings.NewReader(content), client.Options{})
			var back strings.Builder
			_, readErr := c.ReadFile(m.t.Context(), file, &back, client.Options{})
			if err := errors.Join(writeErr, readErr); err != nil || back.String() != content {
				m.t.Errorf("%s came back with %d bytes: %v", file, back.Len(), err)
			}
		})
	}
	copies.Wait()
	var events rig.AuditEvents
	for line := range strings.Lines(m.Sluice("audit", "--json", "--key", key.ID).OK().Stdout) {
		events = append(events, rig.Decode[rig.AuditEvent](m.t, line))
	}
	// A client that did not wait as it is asked would be refused hundreds of times.
	if refused := events.Count(rig.AuditEvent{Event: "refused", Key: key.ID}); refused == 0 || refused > 100 {
		m.t.Errorf("%d requests were refused", refused)
	}
	writes := events.Count(rig.AuditEvent{Event: "work ended", Key: key.ID, Kind: "in"})
	rig.Equal(m.t, "the count of writes", writes, files)
}

func (m team) aQuotaOfItsOwn() {
	source := filepath.Join(testkit.TempDir(m.t), "noise")
	testkit.WriteFile(m.t, source, testkit.NoiseString(1, 2<<20))
	small := m.key(m.admin, "--allow write --quota 3MiB")
	m.as(small, "bundle create "+source).OK()
	m.as(small, "bundle create "+source).Fails(1, copywork.LimitExceeded, "the key's own quota")
	m.as(m.key(m.admin, "--allow write --quota 3MiB"), "bundle create "+source).OK()
}

func TestMaxKeyTTLBoundsNewKeys(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true, HubConfig: `max_key_ttl = "1h"`})
	r.Sluice("key", "create", "--allow", "read", "--ttl", "2h").Fails(1, copywork.LimitExceeded, "max_key_ttl")
	key := r.CreateKey(r.Config.Key, "--allow", "read")
	rig.Equal(t, "the life of a key without a ttl", key.ExpiresAt.Sub(key.CreatedAt), time.Hour)
}

func TestRevokingTheLastAdminKeyAsksAtATerminal(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	self := rig.Decode[client.Key](t, r.Sluice("whoami", "--json").OK().Stdout)
	revoke := func(answer string, args ...string) rig.Result {
		screen, tty := rig.Terminal(t)
		defer tty.Close()
		_, err := screen.WriteString(answer + "\n")
		testkit.Must(t, err)
		cmd := r.Command(append([]string{"key", "revoke"}, args...)...)
		cmd.Stdin = tty
		return rig.Run(t, cmd)
	}
	r.CreateKey(r.Config.Key, "--allow", "admin", "--sandbox", "a-*")
	second := r.CreateKey(r.Config.Key, "--allow", "admin")
	revoke("", self.ID, "--cascade").Fails(1, copywork.Canceled, "the last admin key")
	rig.Equal(t, "the question while another admin is left", revoke("n", second.ID).OK().Stderr, "")
	revoke("n", self.ID).Fails(1, copywork.Canceled, "the last admin key")
	r.Sluice("whoami").OK()
	revoke("y", self.ID).OK()
	r.Sluice("whoami").Fails(1, copywork.Unauthenticated)
}
