package agent

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. An agent can work in spite of a warning.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "fail"
)

// Finding is one thing that [Doctor] saw. All but those that are OK have a code and
// a remedy.
type Finding struct {
	// Check is kernel, config, sources, permissions, descriptors, disk, certificate, hub, clock or agent.
	Check   string        `json:"check"`
	Verdict Verdict       `json:"verdict"`
	Message string        `json:"message"`
	Code    copywork.Code `json:"code,omitempty"`
	Remedy  string        `json:"remedy,omitempty"`
}

// findings is what one check saw.
type findings []Finding

func (f *findings) ok(format string, args ...any) {
	*f = append(*f, Finding{Verdict: OK, Message: fmt.Sprintf(format, args...)})
}

// add uses remedy if err brings none.
func (f *findings) add(verdict Verdict, err error, remedy string) {
	e := copywork.AsError(err)
	*f = append(*f, Finding{Verdict: verdict, Message: e.Message, Code: e.Code, Remedy: cmp.Or(e.Remedy, remedy)})
}

// doctor holds what several checks need.
type doctor struct {
	cfg Config
	// unread is why the config file could not be read.
	unread    error
	status    Status
	statusErr error
	// visit calls on the hub, once.
	visit func() visit
}

type check struct {
	name string
	run  func(context.Context, *findings)
}

// checkTimeout is for a check that waits on a dead mount. A silent hub gives up sooner.
const checkTimeout = 20 * time.Second

// Doctor checks all that an agent with the config file at path needs, or makes only
// the named checks. It changes nothing, and may be called while that agent runs. It
// fails only if there is no check of such a name.
func Doctor(ctx context.Context, path string, only ...string) ([]Finding, error) {
	d := &doctor{cfg: Config{path: path}}
	checks := []check{
		{"kernel", d.kernel}, {"config", d.config}, {"sources", d.sources}, {"permissions", d.permissions},
		{"descriptors", d.descriptors}, {"disk", d.disks},
		{"certificate", d.certificate}, {"hub", d.hub}, {"clock", d.clock}, {"agent", d.agent},
	}
	for _, name := range only {
		if !slices.ContainsFunc(checks, func(c check) bool { return c.name == name }) {
			return nil, copywork.Errorf(copywork.InvalidRequest, "there is no check named %q", name)
		}
	}
	if d.unread = config.Load(path, &d.cfg); d.unread != nil || !filepath.IsAbs(d.cfg.StateDir) {
		checks, only = checks[:2], nil // the others would have nothing to look at
	}
	d.status, d.statusErr = ReadStatus(d.cfg)
	d.visit = sync.OnceValue(func() visit { return d.cfg.visitHub(ctx) })
	var all []Finding
	for _, c := range checks {
		if len(only) == 0 || slices.Contains(only, c.name) {
			all = append(all, c.within(ctx)...)
		}
	}
	return all, nil
}

// within runs the check, and leaves it behind if it hangs.
func (c check) within(ctx context.Context) (found findings) {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, copywork.Errorf(copywork.Timeout, "the check did not end in %s", checkTimeout))
	defer cancel()
	done := make(chan findings, 1)
	go func() {
		var f findings
		c.run(ctx, &f)
		done <- f
	}()
	select {
	case found = <-done:
	case <-ctx.Done():
		found.add(Fail, context.Cause(ctx), "Look for a mount or an engine that does not answer.")
	}
	for i := range found {
		found[i].Check = c.name
	}
	return found
}

func (*doctor) kernel(_ context.Context, f *findings) {
	var name unix.Utsname
	if err := cmp.Or(checkKernel(), unix.Uname(&name)); err != nil {
		f.add(Fail, err, "Use Linux 5.8 or later, with /proc mounted and openat2 allowed.")
		return
	}
	f.ok("Linux %s can confine file access with openat2", unix.ByteSliceToString(name.Release[:]))
}

func (d *doctor) agent(_ context.Context, f *findings) {
	switch err := d.status.Err(); {
	case d.statusErr != nil:
		f.add(Fail, d.statusErr, "Check state_dir in the config file.")
	case err == nil:
		f.ok("process %d, version %s, is online with %d open works", d.status.PID, d.status.Version, d.status.OpenWorks)
	case d.status.State == Stopped && d.status.Error == nil:
		f.add(Warn, err, "") // all may be well with a host that is being set up
	default:
		f.add(Fail, err, "")
	}
}

func (d *doctor) config(_ context.Context, f *findings) {
	err := d.unread
	if err == nil {
		_, _, err = d.cfg.prepare()
		if _, sourceErr := d.cfg.openSources(); err != nil && sourceErr != nil && err.Error() == sourceErr.Error() {
			err = nil // the check of the sources reports it
		}
		err = cmp.Or(err, d.cfg.checkEnrollment(), d.cfg.checkMetricsListen())
	}
	if err != nil {
		f.add(Fail, err, "Correct the config file.")
	} else {
		f.ok("%s is valid", d.cfg.path)
	}
}

func (d *doctor) sources(ctx context.Context, f *findings) {
	set, err := d.cfg.openSources()
	if err != nil {
		f.add(Fail, err, "Correct the [[source]] in the config file.")
		return
	}
	for _, found := range set.Check(ctx) {
		if found.Err != nil {
			f.add(Fail, found.Err, "See the log of the container engine.")
		} else {
			f.ok("%s can be served: %s", found.Source, found.Detail)
		}
	}
	d.sourcesAsServed(f)
}
