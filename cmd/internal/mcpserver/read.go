package mcpserver

import (
	"context"
	"strings"
	"unicode/utf8"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

type readArgs struct {
	Path      string `json:"path"`
	Head      int64  `json:"head"`
	Tail      int64  `json:"tail"`
	StartLine int64  `json:"startLine"`
	Offset    int64  `json:"offset"`
}

func (s *server) readTextFileTool() tool {
	return tool{
		name:  "read_text_file",
		title: "Read a text file",
		description: "Read a text file in the sandbox, or some of its lines. Returns at most 100 KiB; a longer text ends " +
			"with a note that says how to read on. For an image or another binary file, use read_media_file.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input: object(properties{
			"path":      pathTo("The file"),
			"head":      lineCount("Read only this many lines, from the first line or from startLine."),
			"tail":      lineCount("Read only this many lines from the end. Not with head or startLine."),
			"startLine": integer(1, "The first line to read, counted from 1."),
			"offset":    integer(0, "How many bytes of the text to skip. A result that was cut gives the offset to go on at."),
		}, "path"),
		call: taking(func(ctx context.Context, args readArgs) (result, error) {
			return s.readText(ctx, args, maxOutputBytes)
		}),
	}
}

func (s *server) readFileTool() tool {
	t := s.readTextFileTool()
	t.name = "read_file"
	t.title = "Read a text file (deprecated)"
	t.description = "Deprecated: use read_text_file, which does the same."
	return t
}

// readText returns at most limit bytes of the part of a file that args selects.
func (s *server) readText(ctx context.Context, args readArgs, limit int) (result, error) {
	file, err := s.resolve(args.Path)
	if err != nil {
		return result{}, err
	}
	// The bytes past the limit show whether there is more, and where a character ends.
	content := window{skip: args.Offset, limit: limit + utf8.UTFMax}
	span := copywork.Span{Unit: copywork.UnitLines, Skip: max(args.StartLine-1, 0), Count: copywork.ToEnd}
	switch {
	case args.Tail > 0 && (args.Head > 0 || args.StartLine > 0):
		return result{}, invalid("tail cannot be combined with head or startLine").WithRemedy("Make one call for each part.")
	case args.Tail > 0:
		span.Count = args.Tail
		span.FromEnd = true
	case args.Head > 0:
		span.Count = args.Head
	case args.StartLine == 0:
		span = copywork.Span{Unit: copywork.UnitBytes, Skip: args.Offset, Count: int64(content.limit)}
		content.skip = 0
	}
	read, err := s.client.Read(ctx, file, &content, client.ReadOptions{Span: span, FollowLinks: true})
	if err != nil && !content.full {
		return result{}, err
	}
	shown := wholeLines(string(content.kept), limit)
	if strings.Contains(shown, "\x00") {
		return result{}, errBinary(file).WithRemedy("Read it with read_media_file.")
	}
	var r result
	r.setText(shown)
	switch {
	case len(shown) < len(content.kept):
		r.noteCut("the file has %d bytes. For more, call read_text_file with the same arguments and offset=%d.",
			read.Size, args.Offset+int64(len(shown)))
	case shown == "" && read.Size > 0:
		r.note("The file ends before that part. It has %d bytes.", read.Size)
	}
	return r, nil
}

func errBinary(file client.Remote) *copywork.Error {
	return invalid("%s has a NUL byte, so it is binary or in an encoding such as UTF-16", file.Path)
}

type readMultipleArgs struct {
	Paths []string `json:"paths"`
}

func (s *server) readMultipleFilesTool() tool {
	paths := texts("The files: absolute paths in the sandbox, or paths relative to its working directory.")
	paths.MinItems = new(1)
	return tool{
		name:  "read_multiple_files",
		title: "Read several text files",
		description: "Read several text files in the sandbox, each under its path. A file that cannot be read gets an " +
			"error in its place, and the others are still read. The files share 100 KiB, and a note marks each cut.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input:  object(properties{"paths": paths}, "paths"),
		call:   taking(s.readMultipleFiles),
	}
}

func (s *server) readMultipleFiles(ctx context.Context, args readMultipleArgs) (result, error) {
	const (
		separator = "\n---\n"
		// A large file leaves this much room for each file after it, but takes at least half of the room.
		reservedBytes = 8 << 10
		// With less room than this, no further file is read.
		minRoom = 4 << 10
	)
	var r result
	var sections []string
	room := maxOutputBytes
	for i, path := range args.Paths {
		label := shorten(copywork.Printable(path), maxLineBytes)
		later := len(args.Paths) - i - 1
		if room < minRoom {
			r.noteCut("the last %d files were not read. Ask for them in another call, starting with %s.", later+1, label)
			break
		}
		file, err := s.readText(ctx, readArgs{Path: path}, max(room-later*reservedBytes, room/2))
		if ctx.Err() != nil {
			return result{}, ctx.Err()
		}
		section := label + ":\n" + file.String() + "\n"
		if err != nil {
			section = label + ": " + describeError(err)
		}
		sections = append(sections, section)
		room -= len(section) + len(separator)
		r.truncated = r.truncated || file.truncated
	}
	r.text = strings.Join(sections, separator)
	return r, nil
}
