//go:build cluster

package replicas

import (
	"io"
	"sync"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func (w backends) auditAndKeysCrossReplicas(t *testing.T) {
	s := start(t, w.engines(), "")
	ctx := t.Context()
	file := client.Remote{Sandbox: "box", Path: "/pay"}
	testkit.WriteFile(t, s.Box+file.Path, "secret")
	request := client.KeyRequest{Allow: []client.Permission{client.Read}, Paths: []string{file.Path}}
	key, err := s.on(0).CreateKey(ctx, request)
	testkit.Must(t, err)
	as := func(secret string, replica int) *client.Client {
		cfg := s.Config
		cfg.URL = s.Replicas[replica].URL
		cfg.Key = secret
		return s.Client(cfg)
	}

	t.Log("Each replica's reads are found on another.")
	for replica := range s.Replicas {
		_, err := as(key.Secret, replica).Read(ctx, file, io.Discard, client.ReadOptions{})
		testkit.Must(t, err)
	}
	testkit.Eventually(t, "the audit records have all reads", func() bool {
		reads := 0
		for _, err := range s.on(1).Audit(ctx, client.AuditFilter{Path: file.Path, Key: key.ID}) {
			testkit.Must(t, err)
			reads++
		}
		return reads == len(s.Replicas)
	})

	t.Log("A rotation on one replica ends the old secret's follow on another.")
	cmd := s.Command("cat", "--follow", file.String())
	cmd.Env = append(cmd.Env, "SLUICE_URL="+s.Replicas[2].URL, "SLUICE_KEY="+key.Secret)
	follow := rig.Launch(t, cmd)
	testkit.Eventually(t, "the follow has begun", func() bool { return follow.Stdout() == "secret" })
	_, err = s.on(1).RotateKey(ctx, key.ID, time.Second)
	testkit.Must(t, err)
	follow.Wait().Fails(1, copywork.Unauthenticated, "rotated")

	t.Log("A replica tells how far an upload has come that other replicas receive and pass on.")
	input, feed := io.Pipe()
	var upload sync.WaitGroup
	defer upload.Wait()
	defer feed.Close()
	upload.Go(func() {
		_, _ = s.on(1).WriteFile(ctx, client.Remote{Sandbox: "box", Path: "/slow"}, input, client.Options{})
	})
	_, err = io.WriteString(feed, testkit.NoiseString(1, 4*mib))
	testkit.Must(t, err)
	testkit.Eventually(t, "the host has some bytes, and waits for the caller", func() bool {
		for r, err := range s.on(2).FindWork(ctx, client.WorkFilter{Open: true, Kind: copywork.KindIn}) {
			testkit.Must(t, err)
			hasBytes := r.Progress.HostBytes != nil && *r.Progress.HostBytes > 0
			return hasBytes && r.WaitingFor != nil && r.WaitingFor.Reason == copywork.WaitCaller
		}
		return false
	})
}
