package mcpserver

import "github.com/google/jsonschema-go/jsonschema"

// This file has the parts from which the tools' JSON schemas are built.

type properties = map[string]*jsonschema.Schema

// object describes an object that has no properties but the given ones.
func object(fields properties, required ...string) *jsonschema.Schema {
	nothing := &jsonschema.Schema{Not: &jsonschema.Schema{}}
	return &jsonschema.Schema{Type: "object", Properties: fields, Required: required, AdditionalProperties: nothing}
}

func text(description string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Description: description}
}

func texts(description string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "array", Items: text(""), Description: description}
}

func flag(description string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "boolean", Description: description}
}

func integer(minimum float64, description string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "integer", Minimum: &minimum, Description: description}
}

// lineCount is a positive integer. Its type is "number", as in the reference server.
func lineCount(description string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "number", Minimum: new(1.0), MultipleOf: new(1.0), Description: description}
}

// pathTo describes a path, where what is a phrase such as "The file".
func pathTo(what string) *jsonschema.Schema {
	return text(what + ": an absolute path in the sandbox, or one relative to its working directory.")
}

func lineOffset() *jsonschema.Schema {
	return integer(0, "How many lines of the result to skip. A result that was cut gives the offset at which to go on.")
}
