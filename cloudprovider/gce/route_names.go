package gce

import (
	"regexp"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
)

// These are the vendor's, whose manager lists routes by prefix and description.
const (
	podRouteDescription = "k8s-node-route"
	podRoutePriority    = 1000
	// maxRoutePrefix leaves room for a hyphen and a UID in 63 characters.
	maxRoutePrefix = 26
)

var uidSyntax = regexp.MustCompile(`^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func routePrefix(cluster string) string { return cluster[:min(len(cluster), maxRoutePrefix)] + "-" }

// isPodRouteName is stricter than the vendor's test of the prefix, by which the
// cluster "prod" would also have the routes of "prod-eu".
func isPodRouteName(cluster, name string) bool {
	uid, ok := strings.CutPrefix(name, routePrefix(cluster))
	return ok && uidSyntax.MatchString(uid)
}

// routeNames returns the names to try. The vendor's name for a Node's route is
// the same for both IP families, so only the first family takes it. The other name
// is of the same form, which both managers list, and follows from the route alone,
// so that a repeated create finds its own route. It must never change.
func routeNames(cluster, nodeUID string, route *compute.Route, firstFamily bool) []string {
	identity := strings.Join([]string{nodeUID, route.Network, route.DestRange, route.NextHopInstance, route.NextHopIp}, " ")
	derived := routePrefix(cluster) + uuid.NewSHA1(uuid.NameSpaceURL, []byte(identity)).String()
	if firstFamily && uidSyntax.MatchString(nodeUID) {
		return []string{routePrefix(cluster) + nodeUID, derived}
	}
	return []string{derived}
}

func checkClusterName(cluster string) error {
	if !nameSyntax.MatchString(routePrefix(cluster) + "0") {
		return invalidf("the cluster name %q cannot start a route's name; "+
			"set --cluster-name to lower-case letters, digits and hyphens", cluster)
	}
	return nil
}
