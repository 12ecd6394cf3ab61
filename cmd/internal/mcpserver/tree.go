package mcpserver

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"strings"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

type treeArgs struct {
	Path            string   `json:"path"`
	ExcludePatterns []string `json:"excludePatterns"`
	MaxDepth        int      `json:"maxDepth"`
}

func (s *server) directoryTreeTool() tool {
	return tool{
		name:  "directory_tree",
		title: "Show a directory tree",
		description: "Show all that is below a directory in the sandbox, as a JSON array. Each entry has a name and a type " +
			"(file, directory, symlink, special or mount), and a directory has children. Symlinks inside the tree are not " +
			"followed. Returns at most 100 KiB, and says so if the tree is larger.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input: object(properties{
			"path": pathTo("The directory"),
			"excludePatterns": texts("Globs to leave out, relative to path, such as **/*.log. " +
				"One without a *, such as node_modules, matches at any depth."),
			"maxDepth": integer(1, "How many levels to show. The directories of the last level have no list of children."),
		}, "path"),
		call: taking(s.directoryTree),
	}
}

type treeNode struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Children is nil unless the node is a directory that was entered.
	Children []*treeNode `json:"children,omitzero"`
}

func (s *server) directoryTree(ctx context.Context, args treeArgs) (result, error) {
	dir, err := s.resolveDirectory(args.Path)
	if err != nil {
		return result{}, err
	}
	exclude, err := toPatterns(args.ExcludePatterns, hasNoAsterisk)
	if err != nil {
		return result{}, err
	}
	root := &treeNode{Children: []*treeNode{}}
	directories := map[string]*treeNode{".": root}
	room := maxOutputBytes
	var last string
	opts := client.Options{Recursive: true, MaxDepth: args.MaxDepth, Exclude: exclude, FollowLinks: true}
	receipt, err := s.client.List(ctx, dir, opts, func(entry copywork.Entry) error {
		parent := directories[path.Dir(entry.Path)]
		if parent == nil {
			return copywork.Errorf(copywork.Internal, "the provider listed %s before its directory", entry.Path)
		}
		depth := strings.Count(entry.Path, "/") + 1
		node := &treeNode{Name: showPath(path.Base(entry.Path)), Type: typeName(entry)}
		if entry.Type == copywork.TypeDir && depth != args.MaxDepth {
			node.Children = []*treeNode{}
			directories[entry.Path] = node
		}
		room -= node.encodedSize(depth)
		if room < 0 {
			return errFull
		}
		parent.Children = append(parent.Children, node)
		last = entry.Path
		return nil
	})
	if err != nil && !errors.Is(err, errFull) {
		return result{}, err
	}
	encoded, err := json.MarshalIndent(root.Children, "", "  ")
	r := result{text: string(encoded), isJSON: true}
	if room < 0 {
		r.noteCut("all that comes after %s is missing. Use maxDepth or excludePatterns, or ask for a subdirectory.",
			showPath(last))
	}
	r.noteReceipt(receipt)
	return r, err
}

// encodedSize is at least the number of bytes that a node without its children adds to the indented JSON.
func (n *treeNode) encodedSize(depth int) int {
	indent := strings.Repeat("    ", depth)
	encoded, _ := json.MarshalIndent(n, indent, "  ") // A node has only strings, which always marshal.
	size := len(indent) + len(encoded) + len(",\n")
	if n.Children != nil {
		size += len(indent) + len("\n") // The bracket that closes the children may get a line of its own.
	}
	return size
}

func typeName(entry copywork.Entry) string {
	if entry.Type == copywork.TypeDir {
		return "directory"
	}
	return string(entry.Type)
}
