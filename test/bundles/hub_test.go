package bundles

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

func TestOnlyItsKeyCanUseABundle(t *testing.T) {
	s := start(t, rig.Options{})
	owner, stranger := s.NewKey("read,write"), s.NewKey("read,write")
	testkit.WriteFile(t, s.Path("file"), large)
	bundle := rig.Decode[client.Bundle](
		t,
		s.SluiceAs(owner, "bundle", "create", "file", "--name", "mine", "--json").OK().Stdout,
	)

	// A stranger learns no more about the bundle than about one that never existed.
	for _, reference := range []string{bundle.ID, "mine", bundle.SHA256, "nosuch"} {
		for _, command := range []string{"show X", "rm X", "get X stolen", "place X box:/stolen", "place X box:/stolen --id a"} {
			args := strings.Fields("bundle " + strings.Replace(command, "X", reference, 1))
			s.SluiceAs(stranger, args...).Fails(1, copywork.NotFound, "this key has no bundle "+reference)
		}
	}
	rig.Equal(t, "the stranger's list", s.SluiceAs(stranger, "bundle", "ls", "--json").OK().Line(), "[]")

	// The same content under another key is a bundle of its own, on the hub and in the cache.
	s.SluiceAs(owner, "bundle", "place", "mine", "box:/a").OK()
	s.SluiceAs(stranger, "bundle", "create", "file", "--name", "mine").OK()
	s.SluiceAs(stranger, "bundle", "place", "mine", "box:/b").OK()
	rig.Equal(t, "misses", s.uses("miss"), 2)
	rig.Contains(t, s.Sluice("bundle", "ls").OK().Stdout, bundle.ID)

	writer := s.NewKey("write,exec")
	unreadable := s.SluiceAs(writer, "bundle", "create", "file").OK().Line()
	s.SluiceAs(writer, "bundle", "get", unreadable, "fetched").Fails(1, copywork.Forbidden, "not read")
	s.SluiceAs(writer, "bundle", "rm", unreadable).OK()

	s.SluiceAs(owner, "bundle", "create", "box:/a", "--name", "copied").OK()
	testkit.WriteFile(t, s.Path("small"), "small")
	small := s.SluiceAs(owner, "bundle", "create", "small").OK().Line()
	s.Sluice("key", "revoke", bundle.Key).OK()
	s.Sluice("bundle", "show", bundle.ID).Fails(1, copywork.NotFound, "removed")
	s.Sluice("bundle", "show", small).Fails(1, copywork.NotFound, "removed")
	rig.Equal(t, "the files in the spool", len(names(t, s.HubDir+"/spool")), 1)
}

func TestAProviderFetchesABundleOnlyForItsOwnOpenWork(t *testing.T) {
	s := start(t, rig.Options{Crashpoints: true})
	id := s.createFile(large)
	s.Arm(t, "agent.begun")
	placement := s.Sluice("bundle", "place", "--detach", id, "box:/f").OK().Line()
	s.AwaitStep(t, "agent.begun")
	read := func(host *rig.Agent, work string) error {
		conn := linkclient.Dial(t, s.Link, linkclient.Identity(t, host.StateDir).TLS())
		stream, err := linkpb.NewLinkServiceClient(conn).Read(t.Context(), &linkpb.ReadRequest{Work: work})
		testkit.Must(t, err)
		_, err = stream.Recv()
		return link.FromStatus(err)
	}
	wantRefusal := func(err error, code copywork.Code) {
		t.Helper()
		if !errors.Is(err, code) {
			t.Errorf("the read gave %v, want %s", err, code)
		}
	}
	testkit.Must(t, read(s.Agent, placement))
	wantRefusal(read(s.Agent, id), copywork.NotFound)
	wantRefusal(read(s.Enroll("other"), placement), copywork.NotFound)
	s.Release("agent.begun")
	s.Sluice("work", "wait", placement).OK()
	wantRefusal(read(s.Agent, placement), copywork.Expired)
}

func TestBundlesCountAgainstTheirKeyUntilTheyExpire(t *testing.T) {
	s := start(t, rig.Options{HubConfig: "[limits]\nquota_bytes = \"2.5MiB\"\nmax_bundles = 3\n"})
	testkit.WriteFile(t, s.Box+"/large", large)
	uploaded := s.createFile(large)
	s.create("box:/large")
	s.Sluice("bundle", "create", "file").Fails(1, copywork.LimitExceeded, "quota_bytes")
	s.Sluice("bundle", "create", "box:/large").Fails(1, copywork.LimitExceeded, "the key", "quota_bytes")
	s.SluiceAs(s.NewKey("write"), "bundle", "create", "file").OK()
	s.createFile("small")
	s.Sluice("bundle", "create", "file").Fails(1, copywork.LimitExceeded, "max_bundles")
	s.Sluice("bundle", "rm", uploaded).OK()

	// The bundle may expire before anything else can be asked about it.
	testkit.WriteFile(t, s.Path("file"), large)
	c := s.Client(s.Config)
	brief, err := c.CreateBundle(t.Context(), s.Path("file"), client.BundleOptions{Name: "brief", TTL: time.Millisecond})
	testkit.Must(t, err)
	testkit.Eventually(t, "its file is gone", func() bool { return !rig.Exists(s.HubDir + "/spool/" + brief.ID) })
	s.Sluice("bundle", "place", brief.ID, "box:/late").Fails(1, copywork.Expired, "expired at", "--ttl")
	s.Sluice("bundle", "get", "brief", "late").Fails(1, copywork.NotFound, "may have expired")
	s.create("file", "--name", "brief")
}

func TestAStagedPlacementOutlivesItsBundleAndBothDaemons(t *testing.T) {
	s := start(t, rig.Options{Crashpoints: true})
	id := s.createFile(large)
	s.Arm(t, "agent.begun")
	placement := s.Sluice("bundle", "place", "--detach", id, "box:/f").OK().Line()
	s.AwaitStep(t, "agent.begun")
	s.Sluice("bundle", "rm", id).OK()
	s.Sluice("bundle", "place", id, "box:/late", "--id", "late").Fails(1, copywork.NotFound, "removed")
	s.Agent.Kill()
	s.Release("agent.begun")
	s.KillAndRestartHub()
	s.Agent.Start()
	s.Sluice("work", "wait", placement).OK()
	treetest.Holds(t, s.Box, "f="+large)
	s.awaitEmptySpool()
}

func TestABackupHasTheBundles(t *testing.T) {
	s := start(t, rig.Options{})
	hub := func(args ...string) rig.Result {
		return rig.Run(t, s.Daemon("sluice-hub", append(args, "--state-dir", s.HubDir)...))
	}
	restore := func(backup string) (warnings string) {
		s.Hub.Stop().OK()
		clientConfig := testkit.ReadFile(t, s.ClientConfigFile())
		testkit.Must(t, os.RemoveAll(s.HubDir))
		warnings = hub("restore", backup).OK().Stderr
		testkit.WriteFile(t, s.ClientConfigFile(), clientConfig)
		s.StartHub()
		return warnings
	}
	s.createFile(large, "--name", "large")
	s.createFile("small", "--name", "small")
	hub("backup", s.Path("whole.tar")).OK()
	hub("backup", "--without-bundles", s.Path("lean.tar")).OK()

	restore(s.Path("whole.tar"))
	s.placeFile("large", large)
	s.placeFile("small", "small")

	rig.Contains(t, restore(s.Path("lean.tar")), "count as removed: 1")
	s.Sluice("bundle", "show", "large").Fails(1, copywork.NotFound)
	s.placeFile("small", "small")

	lost := s.createFile(large, "--name", "large")
	testkit.Must(t, os.Remove(s.HubDir+"/spool/"+lost))
	hub("backup", s.Path("third.tar")).Fails(1, copywork.NotFound, lost, "missing from the spool")
}
