package runner

import (
	"errors"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// A request's Within confines its work to some paths of the sandbox. Three rules keep it there:
//
//   - The request's paths must lie in Within once they are free of links. The work opens them without following any, so
//     a link that changes later leads it nowhere.
//   - Above those paths, the work sees only the way down to them. See [limitedDir].
//   - Following links is the only step that looks elsewhere, and it tells the caller nothing of what it has seen there.

// checkWithin refuses a work that its path limits rule out. A work that has yet to follow its links is judged later, by
// [run.checkResolution].
func (r *run) checkWithin() error {
	req := r.Work.Request
	switch {
	case len(req.Within) == 0:
		return nil
	case r.handler.opensWholeSandbox || r.handler.opensNoSandbox:
		const message = "this key is limited to some paths, and work of the kind %q cannot be confined to them"
		return copywork.Errorf(copywork.Forbidden, message, req.Kind).WithRemedy("Use a key that has no --path.")
	case r.isUnresolved():
		return nil
	}
	return req.CheckWithin()
}

// checkResolution refuses links that lead outside the path limits, and hides those that lie outside from later errors.
func (r *run) checkResolution(res *Resolution) error {
	req := r.Work.Request
	if res.Apply(req).CheckWithin() != nil {
		return r.errLeadsOutside()
	}
	for i, link := range res.UserLinks {
		if !isWithin(req.Within, link.Path) {
			res.UserLinks[i].Path = copywork.Path{}
		}
	}
	return nil
}

// conceal replaces an error that may describe something outside the path limits.
func (r *run) conceal(err error) error {
	if len(r.Work.Request.Within) == 0 {
		return err
	}
	why := *copywork.AsError(err)
	switch {
	case transient.Is(err): // The copy keeps the cause, so the work is still tried again.
		why.Message = copywork.Printable("a system call failed on the way to " + r.typedPaths())
		return &why
	case why.Code.Retryable(), why.Code == copywork.SandboxNotFound, why.Code == copywork.Canceled,
		errors.Is(err, ErrStopped):
		return err // These errors are about the engine, the whole sandbox or the work.
	}
	return r.errLeadsOutside()
}

// errLeadsOutside is the one answer for all paths that do not lead into the path limits, whatever the reason.
func (r *run) errLeadsOutside() error {
	var prefixes []string
	for _, prefix := range r.Work.Request.Within {
		prefixes = append(prefixes, prefix.String())
	}
	const message = "this key is limited to the paths under %s, and %s does not lead to one"
	return copywork.Errorf(copywork.Forbidden, message, strings.Join(prefixes, " and "), r.typedPaths()).
		WithRemedy("Check the path and its links, or use a key whose --path covers the place to which they lead.")
}

// typedPaths names the request's paths as the caller gave them.
func (r *run) typedPaths() string {
	if r.typedTo.IsRoot() {
		return r.typedPath.String()
	}
	return r.typedPath.String() + " or " + r.typedTo.String()
}

// isWithin reports whether the path limits allow path. Empty limits allow every path.
func isWithin(within []copywork.Path, path copywork.Path) bool {
	return len(within) == 0 || covers(within, path)
}

// isVisible reports whether the path limits allow path, or something below it.
func isVisible(within []copywork.Path, path copywork.Path) bool {
	return isWithin(within, path) || slices.ContainsFunc(within, path.Contains)
}
