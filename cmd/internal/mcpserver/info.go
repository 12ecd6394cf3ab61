package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func (s *server) getFileInfoTool() tool {
	return tool{
		name:  "get_file_info",
		title: "Describe a file",
		description: "Get the size, modification time, type, permissions and owner of a file or directory in the sandbox. " +
			"For a symlink, it describes what the link leads to, or the link itself if it leads nowhere.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input:  object(properties{"path": pathTo("The file or directory")}, "path"),
		call:   taking(s.getFileInfo),
	}
}

func (s *server) getFileInfo(ctx context.Context, args pathArgs) (result, error) {
	file, err := s.resolve(args.Path)
	if err != nil {
		return result{}, err
	}
	entry, err := s.stat(ctx, file)
	if errors.Is(err, copywork.NotFound) {
		entry, err = s.lstat(ctx, file)
	}
	if err != nil {
		return result{}, err
	}
	lines := []string{"path: " + nameAndTarget(entry), "type: " + typeName(entry)}
	// Of a mount that cannot be entered, only the name is known.
	if entry.Type != copywork.TypeMount {
		lines = append(lines,
			fmt.Sprint("size: ", entry.Size),
			"modified: "+entry.ModTime.UTC().Format(time.RFC3339),
			fmt.Sprint("isDirectory: ", entry.Type == copywork.TypeDir),
			fmt.Sprint("isFile: ", entry.Type == copywork.TypeFile),
			fmt.Sprintf("permissions: %03o", uint32(entry.Mode.Perm())),
			fmt.Sprintf("owner: %d:%d", entry.UID, entry.GID),
		)
	}
	return result{text: strings.Join(lines, "\n")}, nil
}

func (s *server) listAllowedDirectoriesTool() tool {
	return tool{
		name:  "list_allowed_directories",
		title: "List the allowed directories",
		description: "Show where these tools may work, which is the whole sandbox from its root, " +
			"and the working directory at which relative paths start.",
		effect: reads,
		input:  object(properties{}),
		call: taking(func(context.Context, struct{}) (result, error) {
			r := result{text: "Allowed directories:\n/"}
			r.note("This is the root of the sandbox %s. %s", s.sandbox, s.describeWorkdir())
			return r, nil
		}),
	}
}
