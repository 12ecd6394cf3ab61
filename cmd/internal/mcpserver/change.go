package mcpserver

import (
	"context"
	"errors"
	"path"
	"strings"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

type writeArgs struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

func (s *server) writeFileTool() tool {
	return tool{
		name:  "write_file",
		title: "Write a file",
		description: "Create a text file in the sandbox, or replace all of a file that exists, which keeps its mode. " +
			"Missing directories are made. The file appears whole or not at all. To change a part, use edit_file.",
		needs:  []client.Permission{client.Write},
		effect: overwrites,
		input:  object(properties{"path": pathTo("The file"), "content": text("All of its new text.")}, "path", "content"),
		call:   taking(s.writeFile),
	}
}

func (s *server) writeFile(ctx context.Context, args writeArgs) (result, error) {
	file, err := s.resolve(args.Path)
	if err != nil {
		return result{}, err
	}
	s.changes.RLock()
	defer s.changes.RUnlock()
	receipt, err := s.client.WriteFile(ctx, file, strings.NewReader(args.Content), client.Options{FollowLinks: true})
	return changed("Successfully wrote to "+showPath(file.Path), receipt, err)
}

// changed returns the result of a change, whose text is success if it did not fail.
func changed(success string, receipt copywork.Receipt, err error) (result, error) {
	if err != nil {
		return result{}, err
	}
	r := result{text: success}
	r.noteReceipt(receipt)
	return r, nil
}

func (s *server) createDirectoryTool() tool {
	return tool{
		name:        "create_directory",
		title:       "Create a directory",
		description: "Create a directory in the sandbox, with any missing parents. It is no error if the directory exists.",
		needs:       []client.Permission{client.Write},
		effect:      adds,
		input:       object(properties{"path": pathTo("The directory")}, "path"),
		call:        taking(s.createDirectory),
	}
}

func (s *server) createDirectory(ctx context.Context, args pathArgs) (result, error) {
	dir, err := s.resolve(args.Path)
	if err != nil {
		return result{}, err
	}
	s.changes.RLock()
	defer s.changes.RUnlock()
	receipt, err := s.client.Mkdir(ctx, dir, client.Options{FollowLinks: true})
	return changed("Successfully created directory "+showPath(dir.Path), receipt, err)
}

type moveArgs struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func (s *server) moveFileTool() tool {
	return tool{
		name:  "move_file",
		title: "Move or rename",
		description: "Move or rename a file, a directory or a symlink inside the sandbox. It fails if the destination " +
			"exists. Missing parents of the destination are made.",
		// The check that the destination does not exist is a read.
		needs:  []client.Permission{client.Read, client.Write},
		effect: alters,
		input: object(properties{
			"source":      pathTo("What to move"),
			"destination": pathTo("Its new path, including its name"),
		}, "source", "destination"),
		call: taking(s.moveFile),
	}
}

func (s *server) moveFile(ctx context.Context, args moveArgs) (result, error) {
	source, err := s.resolve(args.Source)
	if err != nil {
		return result{}, err
	}
	destination, err := s.resolve(args.Destination)
	if err != nil {
		return result{}, err
	}
	s.changes.Lock()
	defer s.changes.Unlock()
	_, err = s.lstat(ctx, s.at(path.Clean(destination.Path)))
	if err == nil {
		return result{}, copywork.Errorf(copywork.Conflict, "the destination %s already exists", destination.Path).
			WithRemedy("Nothing was moved. Give a path that does not exist yet, including the new name.")
	}
	if !errors.Is(err, copywork.NotFound) {
		return result{}, err
	}
	receipt, err := s.client.Move(ctx, source, destination.Path, client.Options{FollowLinks: true})
	return changed("Successfully moved "+showPath(source.Path)+" to "+showPath(receipt.Path), receipt, err)
}
