package compatibility

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
	"example.com/sluice/test/internal/samples"
)

// samplesDir has a folder for each stored format, with the files that capture.sh took from a release.
// A sample is never changed; a new format gets a new sample.
const samplesDir = "testdata/formats"

// sample is one release's files, with its state directories unpacked in dir.
type sample struct {
	t         *testing.T
	from, dir string
}

func eachSample(t *testing.T, test func(*testing.T, sample)) {
	t.Parallel()
	folders, err := os.ReadDir(samplesDir)
	testkit.Must(t, err)
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			t.Parallel()
			s := sample{t, filepath.Join(samplesDir, folder.Name()), testkit.TempDir(t)}
			rig.Run(t, rig.Command("tar", nil, "-C", s.dir, "-xzf", filepath.Join(s.from, "state.tar.gz"))).OK()
			test(t, s)
		})
	}
}

func (s sample) read(name string) string {
	return strings.TrimSpace(testkit.ReadFile(s.t, filepath.Join(s.from, name)))
}

// has reports whether the sample has a file that only later versions of capture.sh make.
func (s sample) has(name string) bool {
	_, err := os.Stat(filepath.Join(s.from, name))
	return err == nil
}

// serve starts a hub on a state directory, with other ports and the sample's admin key.
func (s sample) serve(hubDir string) *rig.Rig {
	ports := strings.NewReplacer(":17443", ":"+testkit.FreePort(s.t), ":17444", ":"+testkit.FreePort(s.t))
	testkit.WriteFile(
		s.t,
		filepath.Join(hubDir, "hub.toml"),
		ports.Replace(testkit.ReadFile(s.t, filepath.Join(hubDir, "hub.toml"))),
	)
	testkit.WriteFile(
		s.t,
		filepath.Join(hubDir, "client.toml"),
		ports.Replace(testkit.ReadFile(s.t, filepath.Join(s.dir, "hub", "client.toml"))),
	)
	r := rig.Adopt(s.t, hubDir)
	r.Link = ports.Replace("127.0.0.1:17444")
	return r
}

func largeContent() string {
	var text strings.Builder
	for i := range 15000 {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

// knowsItsFleet holds for a hub and for its backup.
func (s sample) knowsItsFleet(r *rig.Rig) {
	t := s.t
	state := client.ProviderState("offline")
	if s.has("team.key") {
		state = "cordoned"
		samples.KnowsItsTeam(r, s.read)
	}
	host := rig.Decode[client.Provider](t, r.Sluice("provider", "show", "--json", "host").OK().Stdout)
	if host.State != state || host.EnrolledAt.IsZero() {
		t.Errorf("the provider is %+v", host)
	}
	testkit.WriteFile(t, r.Path("small"), "small\n")
	r.SluiceAs(s.read("reader.key"), "cp", "small", "box:/").Fails(1, copywork.Forbidden, "allows read")
	if done := regexp.MustCompile(`(?m)^\w+ +in +done +1 .*box@host:/(small|large)$`).
		FindAllString(r.Sluice("work", "ls").OK().Stdout, -1); len(
		done,
	) != 2 {
		t.Errorf("the receipts of the copies in are %q", done)
	}
	if s.has("live.work") {
		got := r.Sluice("work", "show", "--json", s.read("live.work")).OK().Receipt()
		if got.State != copywork.StateDone || got.Path != "/large" || got.Bytes != int64(len("2\n3\n")) {
			t.Errorf("the receipt of the live read is %+v", got)
		}
	}
	if s.has("bundle.id") {
		rig.Contains(t, r.Sluice("bundle", "show", "numbers").OK().Stdout, s.read("bundle.id"))
		rig.Equal(t, "the bundle is whole", r.Sluice("bundle", "get", "numbers", "-").OK().Stdout == largeContent(), true)
	}
	token, err := link.ParseJoinToken(s.read("token"))
	testkit.Must(t, err)
	token.Address = r.Link
	_, _, err = enroll.Join(t.Context(), testkit.TempDir(t), token.Reveal(), "newcomer")
	testkit.Must(t, err)
	if s.has("pool.key") {
		s.knowsItsPool(r)
	}
}

// knowsItsPool finds the offline host by the hint that it has left, and the newcomer in the pool that its token names.
func (s sample) knowsItsPool(r *rig.Rig) {
	r.SluiceAs(s.read("pool.key"), "stat", "--wait", "1ms", "box:/").Fails(75, copywork.ProviderOffline, "host is offline")
	newcomer := rig.Decode[client.Provider](s.t, r.Sluice("provider", "show", "--json", "newcomer").OK().Stdout)
	rig.Equal(s.t, "the newcomer's pool", newcomer.Pool, "ci")
}

func TestAHubOpensWhole(t *testing.T) {
	eachSample(t, func(t *testing.T, s sample) {
		r := s.serve(filepath.Join(s.dir, "hub"))
		if got := r.Sluice("work", "get", s.read("small.work"), "-").OK().Stdout; got != "small\n" {
			t.Errorf("the output in the store is %q", got)
		}
		ticket, err := url.Parse(s.read("large.link"))
		testkit.Must(t, err)
		resp, err := r.HTTP().Get(r.URL + ticket.RequestURI())
		testkit.Must(t, err)
		defer resp.Body.Close()
		if got, err := io.ReadAll(resp.Body); err != nil || string(got) != largeContent() {
			t.Errorf("the output in the spool is %.200q: %v", got, err)
		}
		for _, name := range []string{"planned.work", "waiting.work"} {
			if got := r.Sluice("work", "show", "--json", s.read(name)).OK().Receipt(); got.State != copywork.StateStaged {
				t.Errorf("%s is %+v", name, got)
			}
		}
		s.knowsItsFleet(r)
		if s.has("conditional.work") {
			s.keepsTheCondition(r)
		}
	})
}

// keepsTheCondition has the hub write the record of the conditional write anew, and reads what it has written.
func (s sample) keepsTheCondition(r *rig.Rig) {
	id := s.read("conditional.work")
	cancel, err := http.NewRequestWithContext(s.t.Context(), http.MethodDelete, r.URL+"/v1/work/"+id+"?wait=0s", nil)
	testkit.Must(s.t, err)
	cancel.Header.Set("Authorization", "Bearer "+r.Config.Key)
	resp, err := r.HTTP().Do(cancel)
	testkit.Must(s.t, err)
	testkit.Must(s.t, resp.Body.Close())
	r.Hub.Stop().OK()

	db, err := sql.Open("sqlite", filepath.Join(r.HubDir, "hub.db"))
	testkit.Must(s.t, err)
	defer db.Close()
	var record string
	const query = `SELECT record FROM work WHERE id = ? AND record LIKE '%"cancel"%'`
	testkit.Must(s.t, db.QueryRowContext(s.t.Context(), query, id).Scan(&record))
	s.isConditional(rig.Decode[copywork.Work](s.t, record))
}

func (s sample) isConditional(w copywork.Work) {
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte("small\n")))
	if w.ID != s.read("conditional.work") || !w.Request.FollowLinks ||
		!slices.Equal(w.Request.Condition.IfMatch, []string{digest}) {
		s.t.Errorf("the conditional write is %+v", w)
	}
}

func TestABackupRestores(t *testing.T) {
	eachSample(t, func(t *testing.T, s sample) {
		backup, restored := filepath.Join(s.dir, "backup.tar"), filepath.Join(s.dir, "restored")
		testkit.WriteFile(
			t,
			backup,
			rig.Run(t, rig.Command("gzip", nil, "-dc", filepath.Join(s.from, "backup.tar.gz"))).OK().Stdout,
		)
		rig.Run(t, rig.Program(t, "sluice-hub", nil, "restore", "--state-dir", restored, backup)).OK()
		s.knowsItsFleet(s.serve(restored))
	})
}
