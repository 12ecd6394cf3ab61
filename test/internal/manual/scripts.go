package manual

// APIScripts lists the pages whose shell blocks test/api runs as one script for each page. The blocks of these pages need
// no call of [Block].
func APIScripts() []string {
	return []string{"docs/guides/api.md", "docs/guides/tickets.md", "docs/reference/api.md"}
}
