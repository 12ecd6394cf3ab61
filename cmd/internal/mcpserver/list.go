package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

type listArgs struct {
	Path   string `json:"path"`
	SortBy string `json:"sortBy"`
	Offset int    `json:"offset"`
}

func (s *server) listDirectoryTool() tool {
	return tool{
		name:  "list_directory",
		title: "List a directory",
		description: "List one directory in the sandbox, in order of name. Each line starts with [FILE], [DIR], [SYMLINK], " +
			"[SPECIAL] or [MOUNT]. Returns at most 100 KiB; a longer list ends with a note that says how to go on.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input:  object(properties{"path": pathTo("The directory"), "offset": lineOffset()}, "path"),
		call:   taking(s.listDirectory),
	}
}

func (s *server) listDirectory(ctx context.Context, args listArgs) (result, error) {
	dir, err := s.resolveDirectory(args.Path)
	if err != nil {
		return result{}, err
	}
	lines := page{offset: args.Offset}
	receipt, err := s.client.List(ctx, dir, client.Options{FollowLinks: true}, func(entry copywork.Entry) error {
		return lines.add(typeLabel(entry) + " " + nameAndTarget(entry))
	})
	return lines.result(receipt, err, "")
}

func typeLabel(entry copywork.Entry) string { return "[" + strings.ToUpper(string(entry.Type)) + "]" }

func nameAndTarget(entry copywork.Entry) string {
	if entry.Type == copywork.TypeSymlink {
		return showPath(entry.Path) + " -> " + shorten(showPath(entry.Target), maxLineBytes)
	}
	return showPath(entry.Path)
}

func (s *server) listDirectoryWithSizesTool() tool {
	sortBy := text("Sort by name, which is the default, or by size with the largest first.")
	sortBy.Enum = []any{"name", "size"}
	return tool{
		name:  "list_directory_with_sizes",
		title: "List a directory with sizes",
		description: "List one directory in the sandbox with the size of each file, and totals. The contents of " +
			"subdirectories are not counted. Returns at most 100 KiB, but the totals cover the whole directory.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input:  object(properties{"path": pathTo("The directory"), "sortBy": sortBy, "offset": lineOffset()}, "path"),
		call:   taking(s.listDirectoryWithSizes),
	}
}

func (s *server) listDirectoryWithSizes(ctx context.Context, args listArgs) (result, error) {
	dir, err := s.resolveDirectory(args.Path)
	if err != nil {
		return result{}, err
	}
	bySize := args.SortBy == "size"
	if bySize && args.Offset > 0 {
		return result{}, invalid(
			"offset cannot be combined with sorting by size",
		).WithRemedy("Sort by name to get all entries.")
	}
	lines := page{offset: args.Offset}
	var largest []copywork.Entry
	var files, dirs, bytes int64
	receipt, err := s.client.List(ctx, dir, client.Options{FollowLinks: true}, func(entry copywork.Entry) error {
		if entry.Type != copywork.TypeFile {
			entry.Size = 0
		}
		bytes += entry.Size
		if entry.Type == copywork.TypeDir {
			dirs++
		} else {
			files++
		}
		if !bySize {
			_ = lines.add(lineWithSize(entry)) // The listing goes on after the page is full, for the totals.
			return nil
		}
		largest = append(largest, entry)
		if len(largest) > 2*moreThanAPage {
			largest = keepLargest(largest)
		}
		return nil
	})
	for _, entry := range keepLargest(largest) {
		_ = lines.add(lineWithSize(entry))
	}
	r, err := lines.result(receipt, err, "")
	if err != nil {
		return result{}, err
	}
	if bySize && lines.full {
		r = result{text: r.text}
		r.noteCut("only the %d largest entries are shown. Sort by name, and use offset, to get all.", lines.seen)
		r.noteReceipt(receipt)
	}
	r.text += fmt.Sprintf("\n\nTotal: %d files, %d directories\nCombined size: %s", files, dirs, showSize(bytes))
	return r, nil
}

const (
	// nameWidth is the width of the column of names in a listing with sizes.
	nameWidth = 30
	// moreThanAPage is a number of such lines that cannot fit into one result.
	moreThanAPage = maxOutputBytes / nameWidth
)

// keepLargest sorts entries by size, and drops those that cannot fit into a result.
func keepLargest(entries []copywork.Entry) []copywork.Entry {
	slices.SortStableFunc(entries, func(a, b copywork.Entry) int { return cmp.Compare(b.Size, a.Size) })
	return entries[:min(len(entries), moreThanAPage)]
}

func lineWithSize(entry copywork.Entry) string {
	line := fmt.Sprintf("%s %-*s", typeLabel(entry), nameWidth, nameAndTarget(entry))
	if entry.Type == copywork.TypeFile {
		line += fmt.Sprintf(" %10s", showSize(entry.Size))
	}
	return line
}

func showSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
