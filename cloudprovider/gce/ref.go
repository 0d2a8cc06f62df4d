package gce

import (
	"path"
	"regexp"
	"strings"
)

// scope is the sort of place that a resource is in, as links spell it.
type scope string

const (
	global   scope = "global"
	regional scope = "regions"
	zonal    scope = "zones"
)

var (
	nameSyntax    = regexp.MustCompile(`^[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?$`)
	projectSyntax = regexp.MustCompile(`^[a-z0-9](?:[-a-z0-9.:]*[a-z0-9])?$`)
)

// ref identifies a resource. In a question, a zonal or regional one with no
// location stands for every resource of that name.
type ref struct {
	project    string
	scope      scope
	location   string
	collection string
	name       string
}

// parseLink reads "projects/P/zones/Z/disks/D" and its regional and global forms.
// It ignores the start of a URL, since links do not name the endpoint's host.
func parseLink(link string) (ref, bool) {
	if i := strings.Index(link, "/projects/"); i >= 0 && !strings.HasPrefix(link, "projects/") {
		link = link[i+1:]
	}
	var r ref
	switch p := strings.Split(link, "/"); {
	case len(p) == 5 && p[0] == "projects" && scope(p[2]) == global:
		r = ref{project: p[1], scope: global, collection: p[3], name: p[4]}
	case len(p) == 6 && p[0] == "projects" && (scope(p[2]) == zonal || scope(p[2]) == regional) && nameSyntax.MatchString(p[3]):
		r = ref{project: p[1], scope: scope(p[2]), location: p[3], collection: p[4], name: p[5]}
	}
	if !projectSyntax.MatchString(r.project) || !nameSyntax.MatchString(r.name) {
		return ref{}, false
	}
	return r, true
}

// linkTo is parseLink for the API's own links. A bad one equals no resource.
func linkTo(link string) ref {
	r, _ := parseLink(link)
	return r
}

// String returns the relative name, which the API accepts as a link.
func (r ref) String() string {
	return path.Join("projects", r.project, string(r.scope), r.location, r.collection, r.name)
}

// isVague reports whether r leaves its location open.
func (r ref) isVague() bool { return r.scope != global && r.location == "" }

func instanceRef(project, zone, name string) ref {
	return ref{project: project, scope: zonal, location: zone, collection: "instances", name: name}
}

// parseProviderID reads "gce://PROJECT/ZONE/NAME".
func parseProviderID(id string) (ref, bool) {
	rest, ours := strings.CutPrefix(id, providerName+"://")
	p := strings.Split(rest, "/")
	if !ours || len(p) != 3 || !projectSyntax.MatchString(p[0]) || !isZone(p[1]) || !nameSyntax.MatchString(instanceName(p[2])) {
		return ref{}, false
	}
	return instanceRef(p[0], p[1], instanceName(p[2])), true
}

func (r ref) providerID() string {
	return providerName + "://" + r.project + "/" + r.location + "/" + r.name
}

// instanceName drops the domain that a host name may have.
func instanceName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

// parseNetwork reads a network's name, which leaves the project empty, or its URL.
func parseNetwork(network string) (ref, bool) {
	if name := strings.TrimPrefix(network, "global/networks/"); !strings.Contains(name, "/") {
		return ref{scope: global, collection: "networks", name: name}, nameSyntax.MatchString(name)
	}
	r, ok := parseLink(network)
	return r, ok && r.scope == global && r.collection == "networks"
}

// isZone tells "us-central1-a" from the region "us-central1".
func isZone(zone string) bool { return nameSyntax.MatchString(zone) && strings.Count(zone, "-") >= 2 }

func regionOf(zone string) string { return zone[:max(strings.LastIndex(zone, "-"), 0)] }
