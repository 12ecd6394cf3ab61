package mcpserver

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

// resolve returns the place in the sandbox that a tool's argument names. It takes ".." out by the path's text, as the
// reference server does, and keeps a final slash, which demands a directory.
func (s *server) resolve(argument string) (client.Remote, error) {
	names := strings.Split(argument, "/")
	for i, name := range names {
		names[i], _ = unquoteName(name)
	}
	resolved := strings.Join(names, "/")
	switch {
	case argument == "":
		return client.Remote{}, copywork.Errorf(copywork.InvalidPath, "the path is empty").
			WithRemedy(`Write "." for the working directory.`)
	case names[0] == "~":
		return client.Remote{}, copywork.Errorf(copywork.InvalidPath, "~ is not expanded in %s", argument).
			WithRemedy("Write the home directory out, or ./~ for a file of that name.")
	case path.IsAbs(resolved):
		resolved = path.Clean(resolved)
	case s.workdir == "":
		const message = "%s is relative, and a key that may only write cannot learn the working directory"
		return client.Remote{}, copywork.Errorf(copywork.InvalidPath, message, argument).WithRemedy("Give an absolute path.")
	default:
		resolved = path.Join(s.workdir, resolved)
	}
	if strings.HasSuffix(argument, "/") {
		resolved = withSlash(resolved)
	}
	return s.at(resolved), nil
}

// resolveDirectory is resolve for a path that must be a directory.
func (s *server) resolveDirectory(argument string) (client.Remote, error) {
	dir, err := s.resolve(argument)
	return s.at(withSlash(dir.Path)), err
}

func (s *server) at(absolute string) client.Remote {
	return client.Remote{Sandbox: s.sandbox, Path: absolute}
}

func withSlash(dir string) string { return strings.TrimSuffix(dir, "/") + "/" }

// stat describes what a path leads to.
func (s *server) stat(ctx context.Context, file client.Remote) (copywork.Entry, error) {
	return s.client.StatWith(ctx, file, client.StatOptions{FollowLinks: true})
}

// lstat is stat, except that it describes a link at the end of the path itself.
func (s *server) lstat(ctx context.Context, file client.Remote) (copywork.Entry, error) {
	entry, err := s.client.Stat(ctx, file)
	if !errors.Is(err, copywork.Symlink) {
		return entry, err
	}
	dir, name := path.Split(path.Clean(file.Path))
	parent, err := s.stat(ctx, s.at(dir))
	if err != nil {
		return copywork.Entry{}, err
	}
	return s.client.Stat(ctx, s.at(path.Join(parent.Path, name)))
}

// showPath quotes each name in a path that JSON cannot carry, or that could pass for another line of a result.
// resolve accepts what it returns.
func showPath(p string) string {
	names := strings.Split(p, "/")
	for i, name := range names {
		if needsQuotes(name) {
			names[i] = strconv.Quote(name)
		}
	}
	return strings.Join(names, "/")
}

// needsQuotes is also true for a name that would otherwise be taken for the quoted form of another.
func needsQuotes(name string) bool {
	_, looksQuoted := unquoteName(name)
	return looksQuoted || copywork.Printable(name) != name
}

// unquoteName undoes the quotes of showPath. Any other name, even one in quotes, stands for itself.
func unquoteName(shown string) (name string, wasQuoted bool) {
	name, err := strconv.Unquote(shown)
	if err != nil || strconv.Quote(name) != shown || !needsQuotes(name) {
		return shown, false
	}
	return name, true
}
