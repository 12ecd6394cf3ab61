package runner

import (
	"cmp"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// Resolution is where the symlinks in a request's paths led.
//
// A work that follows links is resolved once, as its first run starts. From then on it is a work on the link-free
// paths, for the mount rules, the scheduler and the fence, and after a restart. If it were resolved again, a link that
// had changed meanwhile could send it to a path that later work has written already.
type Resolution struct {
	Path copywork.Path `json:"path"`
	To   copywork.Path `json:"to,omitzero"`
	// UserLinks has one of the followed links for each user other than root who owns any. See [ownerRule].
	UserLinks []userLink `json:"user_links,omitempty"`
}

// Apply returns req with the resolved paths. A nil Resolution changes nothing.
func (res *Resolution) Apply(req copywork.Request) copywork.Request {
	if res != nil {
		req.Path = res.Path
		req.To = res.To
	}
	return req
}

// isUnresolved reports whether the work follows links, and has yet to learn where they lead.
func (t Task) isUnresolved() bool { return t.Work.Request.FollowLinks && t.Resolution == nil }

// resolve replaces the request's paths by link-free ones. It fails with errNotItsTurn if other work has those paths.
func (r *run) resolve() error {
	res, err := r.findResolution()
	if err != nil {
		return cmp.Or(r.gone(), r.conceal(err))
	}
	if err := r.checkResolution(res); err != nil {
		return err
	}
	if Stages(r.Work.Request.Kind) {
		if err := r.Journal.Resolve(*res); err != nil {
			return err
		}
	}
	r.Resolution = res
	r.Work.Request = res.Apply(r.Work.Request)
	r.result = r.newResult()
	if r.Turn != nil && !r.Turn.Resolved(res) {
		return errNotItsTurn
	}
	return nil
}

// findResolution follows the request's links, and leaves the sandbox open for the paths to which they lead.
//
// What a container shows depends on the paths for which it was opened. For example, the root filesystem of a stopped
// container is mounted only for a path outside its volumes. So a new path can bring further links into view.
func (r *run) findResolution() (res *Resolution, err error) {
	const maxOpenings = 4
	opened := r.reach()
	for range maxOpenings {
		res, err = r.followLinks()
		if err != nil || r.handler.opensWholeSandbox || !r.sandbox.IsContainer() {
			return res, err
		}
		known := len(opened)
		for _, path := range r.handler.reachOf(res.Apply(r.Work.Request)) {
			if !slices.Contains(opened, path) {
				opened = append(opened, path)
			}
		}
		if len(opened) == known {
			break
		}
		sandbox, err := r.openSandbox(opened)
		if err != nil {
			return nil, err
		}
		r.sandbox.Close()
		r.sandbox = sandbox
	}
	return res, nil
}

// followLinks resolves the request's paths in the open sandbox.
func (r *run) followLinks() (*Resolution, error) {
	volume := tree.Volume{Root: allMounts(r.sandbox), Prefix: r.sandbox.Name + ":", Limits: r.Limits}
	req := r.Work.Request
	res, err := resolveRequest(volume, req, r.handler.keepsLastName)
	if err != nil && req.Selection.BestEffort && len(req.Within) == 0 && !transient.Is(err) {
		// A guest's loop must not make such a read fail. The read meets the first link, and lists it as skipped.
		// Under path limits, that would tell a loop outside them from anything else there.
		return &Resolution{Path: req.Path}, nil
	}
	return res, err
}
