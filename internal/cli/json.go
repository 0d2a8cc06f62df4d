package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

// JSON encodes a document of strings, integers and booleans. It also escapes the
// characters that JSON allows and a terminal would obey.
func JSON[Document any](document Document) string {
	data, _ := json.MarshalIndent(document, "", "  ") // Those types cannot fail.
	var b strings.Builder
	for _, r := range string(data) + "\n" {
		if r == '\n' || unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
