package mcpserver

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

// maxMediaBytes bounds the file that read_media_file returns. A part of an image is of no use, so more is an error.
const maxMediaBytes = 5 << 20

type pathArgs struct {
	Path string `json:"path"`
}

func (s *server) readMediaFileTool() tool {
	return tool{
		name:  "read_media_file",
		title: "Read an image, audio or binary file",
		description: "Read a file of up to 5 MiB in the sandbox, as base64 with its MIME type. An image or an audio file " +
			"is returned as such, and any other file as an embedded resource.",
		needs:        []client.Permission{client.Read},
		effect:       reads,
		input:        object(properties{"path": pathTo("The file")}, "path"),
		returnsMedia: true,
		call:         taking(s.readMediaFile),
	}
}

func (s *server) readMediaFile(ctx context.Context, args pathArgs) (result, error) {
	file, err := s.resolve(args.Path)
	if err != nil {
		return result{}, err
	}
	content := window{limit: maxMediaBytes}
	read, err := s.client.Read(ctx, file, &content, client.ReadOptions{FollowLinks: true})
	switch {
	case content.full:
		const message = "%s has %d bytes, and this tool returns at most %d"
		return result{}, copywork.Errorf(copywork.LimitExceeded, message, file.Path, read.Size, maxMediaBytes).
			WithRemedy("Make a smaller version in the sandbox, or copy the file out with `sluice cp`.")
	case err != nil:
		return result{}, err
	case len(content.kept) == 0:
		// The SDK leaves an empty blob out of its message, and clients refuse a resource that has none.
		return result{media: &mcp.TextContent{Text: "[The file is empty.]"}}, nil
	}
	switch mimeType := mediaType(file.Path, content.kept); {
	case strings.HasPrefix(mimeType, "image/"):
		return result{media: &mcp.ImageContent{MIMEType: mimeType, Data: content.kept}}, nil
	case strings.HasPrefix(mimeType, "audio/"):
		return result{media: &mcp.AudioContent{MIMEType: mimeType, Data: content.kept}}, nil
	default:
		uri := url.URL{Scheme: "sluice", Host: s.sandbox, Path: file.Path}
		if name, provider, qualified := strings.Cut(s.sandbox, "@"); qualified {
			uri.User = url.User(name)
			uri.Host = provider
		}
		resource := &mcp.ResourceContents{URI: uri.String(), MIMEType: mimeType, Blob: content.kept}
		return result{media: &mcp.EmbeddedResource{Resource: resource}}, nil
	}
}

// mediaType goes by a file's extension, and otherwise by its first bytes. It does not use package mime, whose answers
// depend on the files of the machine that it runs on.
func mediaType(file string, content []byte) string {
	switch extension := strings.ToLower(path.Ext(file)); extension {
	case ".png", ".jpeg", ".gif", ".webp", ".bmp":
		return "image/" + extension[1:]
	case ".jpg":
		return "image/jpeg"
	case ".svg":
		return "image/svg+xml"
	case ".wav", ".ogg", ".flac":
		return "audio/" + extension[1:]
	case ".mp3":
		return "audio/mpeg"
	}
	return http.DetectContentType(content)
}
