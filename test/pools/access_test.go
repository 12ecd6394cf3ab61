package pools

import (
	"net/http"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func anOutsiderAttractsNoWork(s *fixture) {
	member := s.member("a", "box")
	// This host has hints, but they are for another pool.
	rival := s.outsider("b", "box", "lure")
	s.Sluice("provider", "set", rival.Name, "--pool", s.pool+"-rivals").OK()
	s.awaitHost("lure@"+s.pool+"-rivals", rival.Name)

	key := s.key("*@" + s.pool)
	receipt := s.SluiceAs(key, "mkdir", "--json", "box:/d").OK().Receipt()
	rig.Equal(s.t, "the receipt's sandbox", receipt.Sandbox, "box@"+member.Name)
	s.SluiceAs(key, "stat", "box@"+rival.Name+":/").Fails(1, copywork.Forbidden)
	s.SluiceAs(key, "stat", "box@"+s.pool+"-rivals:/").Fails(1, copywork.Forbidden)
	s.Sluice("mkdir", s.in("lure")+":/d").Fails(1, copywork.SandboxNotFound)
	s.isEmpty(rival, "box")
	s.isEmpty(rival, "lure")
}

func poolsAndProvidersShareNames(s *fixture) {
	// An unused token is enough to give the pool its name, and the name outlasts the token.
	token := rig.Decode[client.Token](s.t, s.Sluice("token", "create", "--json", "--pool", s.pool).OK().Stdout)
	rig.Equal(s.t, "the token's pool", token.Pool, s.pool)
	s.Join(testkit.TempDir(s.t), s.pool, token.Secret).Fails(1, copywork.NameTaken, "a pool is named "+s.pool)
	s.Sluice("token", "revoke", token.ID).OK()
	s.Join(testkit.TempDir(s.t), s.pool, s.Token()).Fails(1, copywork.NameTaken)

	host := s.Enroll(s.pool + "-a").Name
	s.Sluice("token", "create", "--pool", host).Fails(1, copywork.NameTaken, "a provider is named "+host)
	s.Sluice("provider", "set", host, "--pool", host).Fails(1, copywork.NameTaken)

	// A token that replaces a provider cannot bring its name back once a pool has it.
	replacing := s.Token("--replace", host)
	s.Sluice("provider", "rm", host).OK()
	s.Token("--pool", host)
	s.Join(testkit.TempDir(s.t), "any", replacing).Fails(1, copywork.NameTaken, "a pool is named "+host)

	// A request that fails makes no pool.
	s.Sluice("provider", "set", "nobody", "--pool", s.pool+"-free").Fails(1, copywork.NotFound)
	free := s.Enroll(s.pool + "-free").Name
	s.Sluice("provider", "set", free, "--pool", "a b").Fails(1, copywork.InvalidRequest, "pool name")
	s.Sluice("provider", "set", free).Fails(2, copywork.InvalidRequest, "pool")
	s.Sluice("token", "create", "--pool", "").Fails(2, copywork.InvalidRequest, "--pool")
	s.request(http.MethodPatch, s.URL+"/v1/providers/"+free, "{}", http.StatusBadRequest)

	// A host can choose a name that fits a wildcard, so no wildcard stands for a pool.
	s.Sluice("key", "create", "--allow", "read", "--sandbox", "*@"+s.pool+"*").
		Fails(1, copywork.InvalidRequest, "fits the pool "+s.pool)
	early := s.key("*@later-" + s.pool + "*")
	s.Sluice("provider", "set", free, "--pool", "later-"+s.pool).OK()
	s.SluiceAs(early, "provider", "show", free).Fails(1, copywork.NotFound)
}

func aKeyLosesAHostThatLeaves(s *fixture) {
	host := s.member("a", "box")
	key := s.key("*@" + s.pool)
	named := s.SluiceAs(key, "mkdir", "--json", "box:/d").OK().Receipt().Sandbox
	s.SluiceAs(key, "stat", named+":/d").OK()
	s.SluiceAs(key, "provider", "show", host.Name).OK()
	upload := s.SluiceAs(key, "ticket", "put", "box:/d/f").OK().Line()
	watcher := s.ClientAs(key)
	events, ended := make(chan copywork.Event, 16), make(chan error, 1)
	go func() {
		ended <- watcher.Watch(s.t.Context(), client.Remote{Sandbox: "box", Path: "/"}, client.WatchOptions{},
			func(event copywork.Event) error {
				events <- event
				return nil
			})
	}()
	testkit.Eventually(s.t, "the watch is ready", func() bool { return len(events) > 0 })

	rig.Contains(s.t, s.Sluice("provider", "set", host.Name, "--pool", "").OK().Stdout, "in no pool")
	s.SluiceAs(key, "stat", named+":/d").Fails(1, copywork.Forbidden)
	s.SluiceAs(key, "provider", "show", host.Name).Fails(1, copywork.NotFound)
	s.omits(s.SluiceAs(key, "sandbox", "ls").OK().Stdout, host.Name)
	s.request(http.MethodPut, upload, "late", http.StatusNotFound)
	s.isEmpty(host, "box/d")
	testkit.Eventually(s.t, "the watch has ended", func() bool { return len(ended) > 0 })
	s.wantCode(<-ended, copywork.Forbidden)

	host.Sandbox("new")
	s.Sluice("provider", "set", host.Name, "--pool", s.pool).OK()
	s.SluiceAs(key, "stat", "new:/").OK()
}

// The key sees two of the pool's three hosts, by their names.
func errorsNameOnlyVisibleHosts(s *fixture) {
	hidden := s.member("hidden", "box", "secret")
	visible := s.member("seen-1", "box")
	s.EnrollWith(s.pool+"-seen-2", s.Token("--pool", s.pool))
	s.awaitHost(s.in("secret"), hidden.Name)
	key := s.key("*@" + s.pool + "-seen-*")
	for _, name := range []string{"box", s.in("box")} {
		receipt := s.SluiceAs(key, "mkdir", "--json", name+":/d").OK().Receipt()
		rig.Equal(s.t, "the receipt's sandbox", receipt.Sandbox, "box@"+visible.Name)
	}
	hidden.Stop().OK()
	s.omits(s.SluiceAs(key, "stat", "secret:/").Fails(1, copywork.SandboxNotFound, "seen-2").Stderr, hidden.Name)
	stranger := s.key("*@elsewhere")
	s.omits(s.SluiceAs(stranger, "stat", s.in("box")+":/").Fails(1, copywork.Forbidden).Stderr, visible.Name)
}

func aReplacementKeepsThePool(s *fixture) {
	old := s.member("a", "box")
	s.awaitHost(s.in("box"), old.Name)
	s.EnrollWith("any", s.Token("--replace", old.Name))
	rig.Equal(s.t, "the successor's pool", s.provider(old.Name).Pool, s.pool)
	s.stat(s.in("box")).Fails(1, copywork.SandboxNotFound) // The old host's hints have gone with it.
	s.EnrollWith("any", s.Token("--replace", old.Name, "--pool", s.pool+"-new"))
	rig.Equal(s.t, "the next one's pool", s.provider(old.Name).Pool, s.pool+"-new")
}
