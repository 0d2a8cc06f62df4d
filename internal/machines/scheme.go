package machines

import "strings"

const schemeEnd = "://"

// Scheme is the start of a provider ID, such as "aws://". IDs with no scheme share
// the scheme "://".
type Scheme string

// NoProviderID is the scheme of an empty provider ID.
const NoProviderID Scheme = ""

// SchemeOf returns the scheme of a provider ID.
func SchemeOf(providerID string) Scheme {
	if providerID == "" {
		return NoProviderID
	}
	if name, _, ok := strings.Cut(providerID, schemeEnd); ok {
		return SchemeNamed(name)
	}
	return SchemeNamed("")
}

// SchemeNamed returns the scheme of a name such as "aws".
func SchemeNamed(name string) Scheme { return Scheme(strings.ToLower(name) + schemeEnd) }
