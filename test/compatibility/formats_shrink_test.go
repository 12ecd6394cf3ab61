package compatibility

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"example.com/sluice/internal/testkit"
)

// The earlier releases made their SQLite file without incremental vacuum, so it never shrank.
func TestAnEarlierStoreGivesItsSpaceBack(t *testing.T) {
	eachSample(t, func(t *testing.T, s sample) {
		path := filepath.Join(s.dir, "hub", "hub.db")
		db, err := sql.Open("sqlite", path)
		testkit.Must(t, err)
		_, err = db.ExecContext(t.Context(), `CREATE TABLE outputs AS SELECT zeroblob(12000000); DROP TABLE outputs`)
		testkit.Must(t, err)
		testkit.Must(t, db.Close())
		size := func() int64 {
			info, err := os.Stat(path)
			testkit.Must(t, err)
			return info.Size()
		}
		if size() < 12_000_000 {
			t.Fatal("the store has no free pages")
		}

		r := s.serve(filepath.Join(s.dir, "hub"))
		testkit.Eventually(t, "the store has shrunk", func() bool { return size() < 1<<20 })
		if got := r.Sluice("work", "get", s.read("small.work"), "-").OK().Stdout; got != "small\n" {
			t.Errorf("the output in the store is %q", got)
		}
		s.knowsItsFleet(r)
	})
}
