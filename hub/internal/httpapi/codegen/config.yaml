# `make generate` runs oapi-codegen with this file, in the directory of openapi.json.
package: httpapi
output: routes.gen.go
generate:
  std-http-server: true
output-options:
  name-normalizer: ToCamelCaseWithInitialisms
  # The stock server parses parameters before it authenticates, ignores unknown ones, and answers HEAD with
  # the handler of GET. So all four of its templates are replaced.
  user-templates:
    imports.tmpl: codegen/header.tmpl
    server-interface.tmpl: codegen/handlers.tmpl
    server-middleware.tmpl: codegen/params.tmpl
    server-handler.tmpl: codegen/routes.tmpl
