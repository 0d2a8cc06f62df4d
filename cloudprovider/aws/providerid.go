package aws

import (
	"regexp"
	"strings"
)

var (
	instanceIDSyntax = regexp.MustCompile(`^i-[0-9A-Za-z]+$`)
	volumeIDSyntax   = regexp.MustCompile(`^vol-[0-9A-Za-z]+$`)
	// resourceName matches a Node that is named after its instance's ID.
	resourceName = regexp.MustCompile(`^(i-[0-9a-f]{8}(?:[0-9a-f]{9})?)(?:\.|$)`)
	// regionPrefix also suits Local Zones, such as us-west-2-lax-1a.
	regionPrefix = regexp.MustCompile(`^(?:[a-z]+-)+[0-9]+`)
)

// parseProviderID reads "aws:///ZONE/i-1", "aws:///i-1" and "i-1". Anything
// else, such as a Fargate task, is no EC2 instance.
func parseProviderID(providerID string) (id, zone string, ok bool) {
	id, zone = splitURL(providerID)
	if !instanceIDSyntax.MatchString(id) {
		return "", "", false
	}
	return id, zone, true
}

// splitURL returns the last two segments of an aws:// URL. Other text is
// returned whole.
func splitURL(url string) (id, zone string) {
	path, ok := strings.CutPrefix(url, providerName+"://")
	if !ok {
		return url, ""
	}
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		id, zone = segment, id
	}
	return id, zone
}

func formatProviderID(id, zone string) string {
	if zone == "" {
		return providerName + ":///" + id
	}
	return providerName + ":///" + zone + "/" + id
}

// regionOf returns "" for a name that is no zone's.
func regionOf(zone string) string { return regionPrefix.FindString(zone) }

// isZone tells "us-east-1a" from its region.
func isZone(name string) bool { return regionOf(name) != "" && regionOf(name) != name }
