package copywork

import (
	"slices"
	"strings"
)

// StagingPrefix starts the names under which Sluice keeps unfinished copies.
// No work can name, list or copy them.
const StagingPrefix = ".sluice-staging-"

// Path is a clean path from a sandbox's root. It holds no "..", and may hold
// any byte but NUL. The zero Path is the root.
type Path struct {
	rel string // components joined by "/"; empty for the root
}

// ParsePath checks and cleans a guest path. A leading slash is optional.
func ParsePath(s string) (Path, error) {
	var kept []string
	for part := range strings.SplitSeq(s, "/") {
		if part == "" || part == "." {
			continue
		}
		if err := checkComponent(s, part); err != nil {
			return Path{}, err
		}
		kept = append(kept, part)
	}
	return Path{strings.Join(kept, "/")}, nil
}

func checkComponent(whole, part string) error {
	switch {
	case strings.Contains(part, "\x00"):
		return Errorf(InvalidPath, "the path %q holds a NUL byte", whole).WithRemedy("No file can have such a name.")
	case strings.Contains(part, "..") && slices.Contains(strings.Split(part, `\`), ".."):
		// A backslash counts because it separates names on a Windows client.
		return Errorf(InvalidPath, `the path %q holds ".."`, whole).
			WithRemedy(`Give the path from the top, without "..".`)
	case strings.HasPrefix(part, StagingPrefix):
		return Errorf(InvalidPath, "the path %q holds a name that starts with %s", whole, StagingPrefix).
			WithRemedy("Sluice keeps unfinished copies under such names. Choose another.")
	}
	return nil
}

// String returns the path with its leading slash.
func (p Path) String() string { return "/" + p.rel }

// IsRoot reports whether p is the sandbox's root.
func (p Path) IsRoot() bool { return p.rel == "" }

// Names returns the components of p, from the root down.
func (p Path) Names() []Name {
	if p.IsRoot() {
		return nil
	}
	names := make([]Name, 0, strings.Count(p.rel, "/")+1)
	for part := range strings.SplitSeq(p.rel, "/") {
		names = append(names, Name{part})
	}
	return names
}

// Dir returns the directory that holds p. For the root, it returns the root.
func (p Path) Dir() Path { return Path{p.rel[:max(strings.LastIndexByte(p.rel, '/'), 0)]} }

// Base returns the last component of p, or the zero Name for the root.
func (p Path) Base() Name { return Name{p.rel[strings.LastIndexByte(p.rel, '/')+1:]} }

// Join returns the path of name inside p. The zero Name adds nothing.
func (p Path) Join(name Name) Path {
	if p.IsRoot() || name.IsZero() {
		return Path{p.rel + name.s}
	}
	return Path{p.rel + "/" + name.s}
}

// Contains reports whether q is p or lies below it.
func (p Path) Contains(q Path) bool {
	rest, ok := strings.CutPrefix(q.rel, p.rel)
	return ok && (p.IsRoot() || rest == "" || rest[0] == '/')
}

// MarshalJSON writes a string, or {"b64": ...} if the path is not UTF-8.
func (p Path) MarshalJSON() ([]byte, error) { return marshalBytes(p.String()) }

// UnmarshalJSON reads either form and checks it as ParsePath does.
func (p *Path) UnmarshalJSON(data []byte) error {
	s, err := unmarshalBytes(data)
	if err == nil {
		*p, err = ParsePath(s)
	}
	return err
}

// Name is one component of a Path. The zero Name is no name.
type Name struct{ s string }

// ParseName checks one component. The empty string gives the zero Name.
func ParseName(s string) (Name, error) {
	if s == "." || strings.Contains(s, "/") {
		return Name{}, Errorf(InvalidPath, "%q is not the name of one file", s)
	}
	if err := checkComponent(s, s); err != nil {
		return Name{}, err
	}
	return Name{s}, nil
}

func (n Name) String() string { return n.s }

// IsZero reports whether n is no name.
func (n Name) IsZero() bool { return n.s == "" }

// MarshalJSON writes a string, or {"b64": ...} if the name is not UTF-8.
func (n Name) MarshalJSON() ([]byte, error) { return marshalBytes(n.s) }

// UnmarshalJSON reads either form and checks it as ParseName does.
func (n *Name) UnmarshalJSON(data []byte) error {
	s, err := unmarshalBytes(data)
	if err == nil {
		*n, err = ParseName(s)
	}
	return err
}
