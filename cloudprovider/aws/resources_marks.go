package aws

import (
	"maps"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// ownerPrefixes are followed by a cluster's name, in a key whose value is "owned"
// or "shared". Cluster API gives much of what it makes only the second.
var ownerPrefixes = []string{clusterTagPrefix, clusterAPITagPrefix}

// mentionTags have a cluster's name as their value, and do not say that it owns
// the resource.
var mentionTags = append([]string{"karpenter.sh/discovery", "ebs.csi.aws.com/cluster-name"}, toolTags...)

// owners returns the clusters that own or share the resource, in order.
func (t tags) owners() []string {
	names := t.clusters()
	for key := range t {
		if name, ok := strings.CutPrefix(key, clusterAPITagPrefix); ok {
			names = append(names, name)
		}
	}
	return sortedSet(names)
}

func (t tags) hasOwner(cluster string) bool { return slices.Contains(t.owners(), cluster) }

// mention returns, as KEY=VALUE, a tag that names the cluster without owning.
func (t tags) mention(cluster string) string {
	for _, key := range mentionTags {
		if t[key] == cluster {
			return key + "=" + cluster
		}
	}
	return ""
}

func (g *graph) ownByTags(it *item) {
	others := slices.DeleteFunc(it.tags.owners(), func(id string) bool { return id == g.cluster })
	owning, sharing := legacyClusterTag, ""
	for _, prefix := range slices.Backward(ownerPrefixes) {
		if value, tagged := it.tags[prefix+g.cluster]; value == ownedValue {
			owning = prefix + g.cluster
		} else if tagged {
			sharing = prefix + g.cluster
		}
	}
	switch ours := it.tags.hasOwner(g.cluster); {
	case !ours && len(others) > 0:
		it.is(cloudprovider.OwnershipForeign, "tagged for cluster %s", others[0])
	case !ours:
		it.is(cloudprovider.OwnershipForeign, "tagged for no cluster")
	case sharing != "":
		it.is(cloudprovider.OwnershipShared, "tag %s=%s", sharing, it.tags[sharing])
	case len(others) > 0:
		it.is(cloudprovider.OwnershipShared, "also tagged for cluster %s", others[0])
	case it.undeletable:
		it.is(cloudprovider.OwnershipRelated, "tag %s=%s; teardown does not delete this type", owning, it.tags[owning])
	default:
		it.is(cloudprovider.OwnershipOwned, "tag %s=%s", owning, it.tags[owning])
	}
}

func (g *graph) ownByPlace(it *item) {
	if it.service != "" {
		it.is(cloudprovider.OwnershipForeign, "managed by AWS: %s", it.service)
		return
	}
	key, mention := it.tags.keyForAnother(g.cluster), it.tags.mention(g.cluster)
	switch inOwned := !it.RunsCode && g.byRef[ref{Type: typeVPC, ID: it.vpcID}].owned(); {
	case it.marked():
	case key != "":
		it.is(cloudprovider.OwnershipForeign, "tag %s=%s", key, it.tags[key])
	case inOwned && mention != "":
		it.is(cloudprovider.OwnershipLeftover, "tag %s, inside %s", mention, it.vpcID)
	case inOwned:
		it.is(cloudprovider.OwnershipLeftover, "tagged for no cluster, inside %s", it.vpcID)
	case mention != "" && it.undeletable:
		it.is(cloudprovider.OwnershipRelated, "tag %s; teardown does not delete this type", mention)
	case mention != "":
		it.is(cloudprovider.OwnershipRelated, "tag %s, which does not say who owns it; to delete it, tag it %s%s=%s",
			mention, clusterTagPrefix, g.cluster, ownedValue)
	}
}

// clusters returns the names in the tags of all that exists.
func (g *graph) clusters() []string {
	names := map[string]bool{}
	for _, it := range g.items {
		if it.Done {
			continue
		}
		for _, name := range it.tags.owners() {
			names[name] = true
		}
		for _, key := range toolTags {
			names[it.tags[key]] = true
		}
	}
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}
