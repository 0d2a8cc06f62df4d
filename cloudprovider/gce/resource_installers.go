package gce

import (
	"encoding/base32"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Most types have no labels, and kOps and Cluster API know theirs by name. A name
// alone proves nothing, so it counts only beside a witness: a marked resource which
// shows that the installer made this cluster, and in which network. Witnesses are
// deleted last, so that a run which was interrupted finds the rest again.

// installer is what one tool's witnesses show.
type installer struct {
	name      string
	witnesses []*entry
	// made reports whether the tool gives such a resource to the cluster.
	made func(*entry) bool
}

const (
	maxNameLength = 63
	kopsRoleTag   = "-k8s-io-role-"
	// serviceKey is in the description of each part of a Service's load balancer.
	serviceKey = "kubernetes.io/service-name"
	// clusterAPIFirewall describes a firewall rule that a user asked Cluster API for.
	clusterAPIFirewall = "Created by Cluster API GCP Provider"
)

var balancerParts = []string{
	collectionForwardingRules, collectionAddresses, collectionBackendServices,
	"targetPools", "targetTcpProxies", "healthChecks", "httpHealthChecks",
}

// dashed is a cluster's name as kOps writes it into names and labels.
func dashed(cluster string) string { return strings.ReplaceAll(cluster, ".", "-") }

// findKOpsNames learns from instances and templates what each of kOps' labels stands for.
func (s *survey) findKOpsNames() {
	s.kopsNames = map[string][]string{}
	for _, e := range s.sorted {
		label, labelled := e.Labels[kopsLabel]
		if !labelled {
			continue
		}
		names := s.kopsNames[label]
		if dashed(e.clusterName) == label && !slices.Contains(names, e.clusterName) {
			names = append(names, e.clusterName)
		}
		s.kopsNames[label] = names
	}
}

// marksOf returns a resource's marks, with the dots that kOps took out put back.
func (s *survey) marksOf(e *entry) []mark {
	marks := e.marks()
	label, labelled := e.Labels[kopsLabel]
	if !labelled {
		return marks
	}
	name := label
	switch names := s.kopsNames[label]; {
	case dashed(e.clusterName) == label:
		name = e.clusterName
	case len(names) > 0:
		// Of several, it is neither's for certain.
		name = strings.Join(names, " or ")
	case dashed(s.ClusterName) == label:
		name = s.ClusterName
	}
	for i := range marks {
		if marks[i].cluster == label {
			marks[i].cluster = name
		}
	}
	return marks
}

// adopt gives the cluster the unmarked resources that its installer made.
func (s *survey) adopt() {
	for _, e := range s.sorted {
		if e.unmarked && e.ref.collection == collectionManagedGroups && s.hasOwnedTemplates(e) {
			e.own("its template is the cluster's")
		}
	}
	for _, tool := range []installer{s.kops(), s.clusterAPI()} {
		var networks []ref
		for _, witness := range tool.witnesses {
			networks = append(networks, witness.homes...)
		}
		// A network goes first, since the rules for what is in it ask whose it is.
		for _, networksOnly := range []bool{true, false} {
			for _, e := range s.sorted {
				there := len(networks) > 0 && !slices.ContainsFunc(e.homes, func(n ref) bool {
					return !slices.Contains(networks, n)
				})
				if there && e.unmarked && e.partOf == nil &&
					(e.ref.collection == collectionNetworks) == networksOnly && tool.made(e) {
					e.own("named for the cluster by " + tool.name)
					e.witnesses = tool.witnesses
				}
			}
		}
	}
	s.adoptServices()
}

func (e *entry) own(evidence string) {
	e.verdict, e.unmarked = verdict{cloudprovider.OwnershipOwned, evidence}, false
}

func (s *survey) hasOwnedTemplates(group *entry) bool {
	templates := slices.DeleteFunc(slices.Clone(group.uses), func(r ref) bool { return r.collection != collectionTemplates })
	return len(templates) > 0 && !slices.ContainsFunc(templates, func(r ref) bool { return !s.entries[r].owned() })
}

// adoptServices follows the firewall rule of a Service's load balancer, which shows
// whose Nodes it leads to, to the other parts. They share its name.
func (s *survey) adoptServices() {
	for _, e := range s.sorted {
		if !e.unmarked || !slices.Contains(balancerParts, e.ref.collection) || !strings.Contains(e.Description, serviceKey) {
			continue
		}
		firewall := s.entries[ref{
			project:    s.home.network.project,
			scope:      global,
			collection: collectionFirewalls,
			name:       "k8s-fw-" + e.ref.name,
		}]
		if firewall.owned() && len(firewall.witnesses) > 0 {
			e.own("part of a Service's load balancer, with " + firewall.ref.name)
			e.witnesses = []*entry{firewall}
		}
	}
}

func (s *survey) kops() installer {
	tool, cluster := installer{name: "kOps"}, dashed(s.ClusterName)
	var used []ref
	for _, e := range s.sorted {
		if e.owned() && e.ref.collection == collectionTemplates && e.Labels[kopsLabel] == cluster {
			tool.witnesses, used = append(tool.witnesses, e), append(used, e.uses...)
		}
	}
	tool.made = func(e *entry) bool {
		name, named := e.ref.name, s.hasKOpsSuffix(e.ref.name)
		inOwned := s.entries[e.network].owned()
		switch purpose := strings.TrimSuffix(name, "-"+cluster); e.ref.collection {
		case collectionNetworks:
			return name == cluster && e.Description == "" // kOps writes none.
		case collectionSubnetworks:
			return named && (inOwned || slices.Contains(used, e.ref))
		case collectionRouters:
			return named && purpose == "nat"
		case collectionFirewalls:
			return named && inOwned || (named || strings.HasPrefix(name, "k8s-")) && targetsKOpsRoles(e, cluster)
		default:
			inSubnetwork := slices.ContainsFunc(e.uses, func(r ref) bool {
				return r.collection == collectionSubnetworks && slices.Contains(used, r)
			})
			return named && slices.Contains(balancerParts, e.ref.collection) && !inOtherRegion(e, used) &&
				slices.ContainsFunc([]string{"api", "kops-controller", "etcd", "etcd-main"}, func(balancer string) bool {
					return purpose == balancer || inSubnetwork && strings.HasPrefix(purpose, balancer+"-")
				})
		}
	}
	return tool
}

// inOtherRegion reports whether a regional resource is far from the subnetworks among
// used. An external balancer is in no network, so only that shows it to be a stranger's.
func inOtherRegion(e *entry, used []ref) bool {
	var regions []string
	for _, r := range used {
		if r.collection == collectionSubnetworks {
			regions = append(regions, r.location)
		}
	}
	return e.ref.scope == regional && len(regions) > 0 && !slices.Contains(regions, e.ref.location)
}

// hasKOpsSuffix reports whether a name ends in the cluster's, and not in a longer
// one's, as api-eu-prod does for both "prod" and "eu.prod".
func (s *survey) hasKOpsSuffix(name string) bool {
	cluster := dashed(s.ClusterName)
	for other := range s.kopsNames {
		if len(other) > len(cluster) && strings.HasSuffix(name, "-"+other) {
			return false
		}
	}
	return strings.HasSuffix(name, "-"+cluster) || len(name) == maxNameLength && strings.HasSuffix(name, "-"+kopsHash(cluster))
}

// targetsKOpsRoles reports whether a firewall rule applies only to the cluster's machines.
func targetsKOpsRoles(firewall *entry, cluster string) bool {
	return len(firewall.tags) > 0 && !slices.ContainsFunc(firewall.tags, func(tag string) bool {
		owner, _, isRole := strings.Cut(tag, kopsRoleTag)
		return !isRole || owner != cluster && (len(tag) != maxNameLength || !strings.HasSuffix(owner, "-"+kopsHash(cluster)))
	})
}

// kopsHash is what kOps puts in place of the end of a name that does not fit.
func kopsHash(cluster string) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(cluster)) // A hash cannot fail.
	return strings.ToLower(base32.HexEncoding.EncodeToString(hash.Sum(nil))[:6])
}

func (s *survey) clusterAPI() installer {
	tool, cluster := installer{name: "Cluster API"}, s.ClusterName
	key := clusterAPIPrefix + cluster
	for _, e := range s.sorted {
		isNetwork := e.ref.collection == collectionNetworks && e.Description == key
		isMachine := e.ref.collection == collectionInstances && e.Labels[key] != "" && s.managerOf(e) == nil
		if e.owned() && (isNetwork || isMachine) {
			tool.witnesses = append(tool.witnesses, e)
		}
	}
	tool.made = func(e *entry) bool {
		switch name := e.ref.name; e.ref.collection {
		case collectionFirewalls:
			return name == "allow-"+cluster+"-healthchecks" || name == "allow-"+cluster+"-cluster" ||
				e.Description == clusterAPIFirewall && strings.HasPrefix(name, cluster) && s.entries[e.network].owned()
		case collectionGroups:
			return name == cluster+"-apiserver-"+e.ref.location
		default:
			return slices.Contains(balancerParts, e.ref.collection) && !slices.ContainsFunc(e.users, isInstanceLink) &&
				(name == cluster+"-apiserver" || name == cluster+"-api-internal")
		}
	}
	return tool
}

func isInstanceLink(link string) bool { return linkTo(link).collection == collectionInstances }
