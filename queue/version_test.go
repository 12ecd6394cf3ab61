package queue

import (
	"path/filepath"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func TestTheVersionIsRaisedOnlyWhileOpenWorkMayNeedIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "queue.db")
	q := openQueue(t, path)
	hasVersion := func(want string) {
		t.Helper()
		testkit.Must(t, q.Close())
		q = openQueue(t, path)
		testkit.Must(t, q.view(func(tx *bolt.Tx) error {
			if got := string(tx.Bucket(metaBucket).Get(versionKey)); got != want {
				t.Errorf("the version is %s, want %s", got, want)
			}
			return nil
		}))
	}
	for id, req := range map[string]copywork.Request{
		"links":     {FollowLinks: true},
		"condition": {Condition: copywork.Condition{IfMatch: []string{"*"}}},
		"depth":     {Selection: copywork.Selection{MaxDepth: 1}},
		"gitignore": {Kind: copywork.KindList, Selection: copywork.Selection{GitIgnore: true}},
		"user":      {Kind: copywork.KindExec, Command: &copywork.Command{User: "app"}},
		"grace":     {Kind: copywork.KindExec, Command: &copywork.Command{Grace: time.Second}},
		"stdin":     {Kind: copywork.KindExec, Command: &copywork.Command{SealedStdin: []byte{1}}},
		"process":   {Kind: copywork.KindProcess, Command: &copywork.Command{}},
	} {
		testkit.Must(t, q.Add(copywork.Work{ID: "plain-" + id}, nil))
		hasVersion("1")
		testkit.Must(t, q.AddBegun(copywork.Work{ID: id, Request: req}))
		testkit.Must(t, q.Retire("plain-"+id, nil, time.Now()))
		hasVersion("2")
		testkit.Must(t, q.Retire(id, nil, time.Now()))
		hasVersion("1")
	}
	for id, req := range map[string]copywork.Request{
		"delta":         {Sync: copywork.Sync{Delta: true}},
		"ranges":        {Sync: copywork.Sync{Ranges: []byte{1}}},
		"blocks":        {Sync: copywork.Sync{BlockSize: 1}},
		"focus":         {Sync: copywork.Sync{Only: []byte{1}}},
		"ignoring-copy": {Kind: copywork.KindOut, Selection: copywork.Selection{GitIgnore: true}},
	} {
		testkit.Must(t, q.AddBegun(copywork.Work{ID: id, Request: req}))
		testkit.Must(t, q.AddBegun(copywork.Work{ID: "links-" + id, Request: copywork.Request{FollowLinks: true}}))
		hasVersion("3")
		testkit.Must(t, q.Retire(id, nil, time.Now()))
		testkit.Must(t, q.Retire("links-"+id, nil, time.Now()))
		hasVersion("1")
	}
	limited := copywork.Request{Within: []copywork.Path{{}}, Sync: copywork.Sync{Delta: true}}
	testkit.Must(t, q.Add(copywork.Work{ID: "limited", Request: limited}, nil))
	hasVersion("4")
	testkit.Must(t, q.Retire("limited", nil, time.Now()))
	hasVersion("1")
}
