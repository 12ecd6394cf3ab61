// Package doctor holds the checks behind `sluice-agent doctor`. They look at a host, its config and its way to the
// hub, and change nothing.
//
// Start reading at the table of checks in this file. host.go has the checks of files and privileges, disk.go the
// check of free space, and hub.go the checks that call the hub.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/config"
)

// Installation describes the agent to be checked. Package agent fills it in.
type Installation struct {
	ConfigPath string
	// LoadErr is why the config file could not be read.
	LoadErr error

	StateDir  string
	QueuePath string
	TokenFile string
	// HubAddress, if set, replaces the address in the identity or the join token.
	HubAddress string
	// Folders lists the paths of the sources that have a path.
	Folders          []string
	ServesContainers bool
	RunsCommands     bool
	FreeFloor        *config.Size

	Process Process

	// The functions below are the steps that the agent itself takes as it starts. Some can hang on a dead mount,
	// so they are called inside a check, which has a timeout.

	CheckKernel func() error
	// CheckSettings leaves the faults of sources to OpenSources.
	CheckSettings func() error
	OpenSources   func() (*source.Set, error)
	// Credentials returns the host's identity, or a valid join token if the host has not enrolled.
	Credentials func() (identity *enroll.Identity, token string, err error)
	// Capacity returns the settings slots and max_depth, with their defaults applied.
	Capacity func() (slots, maxDepth int)
}

// Process is what the agent's status file says.
type Process struct {
	// ReadErr is why the status could not be read.
	ReadErr error
	// Problem is why the agent is not online.
	Problem error
	Online  bool
	// StoppedCleanly says that the agent is not running, and that no error is known to explain it.
	StoppedCleanly bool
	PID            int
	Version        string
	OpenWorks      int
}

// Verdict has the values of agent.Verdict.
type Verdict string

const (
	pass Verdict = "ok"
	warn Verdict = "warn"
	fail Verdict = "fail"
)

// Finding is one thing that a check saw.
type Finding struct {
	Check   string
	Verdict Verdict
	Message string
	Code    copywork.Code
	Remedy  string
}

// findings collects what one check saw.
type findings []Finding

func (f *findings) ok(format string, args ...any) {
	*f = append(*f, Finding{Verdict: pass, Message: fmt.Sprintf(format, args...)})
}

// add records a problem. It uses remedy only if err has no remedy of its own.
func (f *findings) add(verdict Verdict, err error, remedy string) {
	e := copywork.AsError(err)
	*f = append(*f, Finding{Verdict: verdict, Message: e.Message, Code: e.Code, Remedy: cmp.Or(e.Remedy, remedy)})
}

// doctor holds what the checks share.
type doctor struct {
	Installation
	// probe calls the hub the first time, and returns the same result from then on.
	probe func() hubProbe
}

type check struct {
	name string
	run  func(*doctor, context.Context, *findings)
	// worksWithoutConfig says that the check is of use even if the config file is unreadable or has no state_dir.
	worksWithoutConfig bool
}

var checks = []check{
	{name: "kernel", run: (*doctor).checkKernel, worksWithoutConfig: true},
	{name: "config", run: (*doctor).checkConfig, worksWithoutConfig: true},
	{name: "sources", run: (*doctor).checkSources},
	{name: "permissions", run: (*doctor).checkPermissions},
	{name: "descriptors", run: (*doctor).checkDescriptors},
	{name: "disk", run: (*doctor).checkDisks},
	{name: "certificate", run: (*doctor).checkCertificate},
	{name: "hub", run: (*doctor).checkHub},
	{name: "clock", run: (*doctor).checkClock},
	{name: "agent", run: (*doctor).checkProcess},
}

// checkTimeout ends a check that hangs, as on a dead mount. A call to a silent hub times out sooner.
const checkTimeout = 20 * time.Second

// CheckNames fails if one of names is not the name of a check.
func CheckNames(names []string) error {
	var known []string
	for _, c := range checks {
		known = append(known, c.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return copywork.Errorf(copywork.InvalidRequest, "there is no check named %q", name).
				WithRemedy("The checks are " + strings.Join(known, ", ") + ".")
		}
	}
	return nil
}

// Run makes the checks that only names, or all of them if only is empty. If there is no usable config, Run ignores
// only and makes the checks that work without one.
func Run(ctx context.Context, installation Installation, only []string) []Finding {
	d := &doctor{Installation: installation}
	d.probe = sync.OnceValue(func() hubProbe { return d.probeHub(ctx) })
	hasConfig := d.LoadErr == nil && filepath.IsAbs(d.StateDir)
	var all []Finding
	for _, c := range checks {
		selected := c.worksWithoutConfig
		if hasConfig {
			selected = len(only) == 0 || slices.Contains(only, c.name)
		}
		if selected {
			all = append(all, d.runWithTimeout(ctx, c)...)
		}
	}
	return all
}

// runWithTimeout runs a check, and abandons its goroutine if it hangs.
func (d *doctor) runWithTimeout(ctx context.Context, c check) (found findings) {
	timedOut := copywork.Errorf(copywork.Timeout, "the check did not end in %s", checkTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, timedOut)
	defer cancel()
	done := make(chan findings, 1)
	go func() {
		var f findings
		c.run(d, ctx, &f)
		done <- f
	}()
	select {
	case found = <-done:
	case <-ctx.Done():
		found.add(fail, context.Cause(ctx), "Look for a mount or an engine that does not answer.")
	}
	for i := range found {
		found[i].Check = c.name
	}
	return found
}

// ExplainPermission adds a remedy to an error that means that this user may not read the agent's files.
func ExplainPermission(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return copywork.AsError(err).WithRemedy("Run this as root, or as the agent's user.")
	}
	return err
}

func (d *doctor) checkKernel(_ context.Context, f *findings) {
	var name unix.Utsname
	err := d.CheckKernel()
	if err == nil {
		err = unix.Uname(&name)
	}
	if err != nil {
		f.add(fail, err, "Use Linux 5.8 or later, with /proc mounted and openat2 allowed.")
		return
	}
	f.ok("Linux %s can confine file access with openat2", unix.ByteSliceToString(name.Release[:]))
}

func (d *doctor) checkConfig(_ context.Context, f *findings) {
	err := d.LoadErr
	if err == nil {
		err = d.CheckSettings()
	}
	if err != nil {
		f.add(fail, err, "Correct the config file.")
		return
	}
	f.ok("%s is valid", d.ConfigPath)
}

func (d *doctor) checkSources(ctx context.Context, f *findings) {
	set, err := d.OpenSources()
	if err != nil {
		f.add(fail, err, "Correct the [[source]] in the config file.")
		return
	}
	for _, found := range set.Check(ctx) {
		if found.Err != nil {
			f.add(fail, found.Err, "See the log of the container engine.")
		} else {
			f.ok("%s can be served: %s", found.Source, found.Detail)
		}
	}
	d.checkFoldersAsAgent(f)
}

func (d *doctor) checkProcess(_ context.Context, f *findings) {
	switch p := d.Process; {
	case p.ReadErr != nil:
		f.add(fail, p.ReadErr, "Check state_dir in the config file.")
	case p.Online:
		f.ok("process %d, version %s, is online with %d open works", p.PID, p.Version, p.OpenWorks)
	case p.StoppedCleanly:
		f.add(warn, p.Problem, "") // this is normal on a host that is still being set up
	default:
		f.add(fail, p.Problem, "")
	}
}
