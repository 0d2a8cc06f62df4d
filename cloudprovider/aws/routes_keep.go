package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// mayReplace returns why holder must not give way to hop, or nil. What is wrong
// with hop comes first, since a caller may answer ErrAlreadyExists with a delete.
func (r *routes) mayReplace(ctx context.Context, req cloudprovider.CreateRouteRequest, holder tableRoute, hop nextHop) error {
	if holder = r.resolve(holder); hop.takes(holder) || holder.instanceID == hop.instanceID {
		return nil
	}
	foreign, err := r.foreign(ctx, req.ClusterName, briefly, holder.instanceID, hop.instanceID)
	taken := fmt.Sprintf("%s leads to %s", req.Destination, cmp.Or(holder.hop(), holder.gatewayID, "a gateway"))
	switch {
	case err != nil:
		return err
	case !holder.blackhole && hop.state != types.InstanceStateNameRunning:
		return errorOfKind(cloudprovider.ErrConflict, "%s, and stays so while %s is %s", taken, hop.instanceID, hop.state)
	case !holder.blackhole && foreign[hop.instanceID] != nil:
		return errorOfKind(cloudprovider.ErrInvalid, "%s, and stays so: %w", taken, foreign[hop.instanceID])
	case foreign[holder.instanceID] != nil:
		return errorOfKind(cloudprovider.ErrAlreadyExists, "%s, and stays so: %w", taken, foreign[holder.instanceID])
	case !holder.mayBePodRoute() || req.KeepExisting:
		return errorOfKind(cloudprovider.ErrAlreadyExists,
			"%s, which may not be the cluster's; delete that route, or give the Node another Pod CIDR", taken)
	}
	return nil
}

// foreign returns the reason for each of the instances that is tagged for another
// cluster. It trusts tags that were read within maxAge, and skips empty IDs.
func (r *routes) foreign(ctx context.Context, clusterName string, maxAge time.Duration, ids ...string) (map[string]error, error) {
	nodes, err := r.instances.identify(ctx, maxAge, ids)
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	own, err := r.tables.clusterIDs(ctx, clusterName)
	if err != nil || len(own) == 0 {
		return nil, err
	}
	foreign := map[string]error{}
	for id, node := range nodes {
		if other := node.tags.otherCluster(own); other != "" {
			foreign[id] = fmt.Errorf("instance %s is tagged for %s, and this cluster is %q; "+
				"check the kubeconfig, KubernetesClusterID and the tags",
				id, other, own[0])
		}
	}
	return foreign, nil
}

// otherCluster describes a tag that names a cluster, if none names one of own.
func (t tags) otherCluster(own []string) string {
	if slices.ContainsFunc(own, t.name) {
		return ""
	}
	if others := t.clusters(); len(others) > 0 {
		return fmt.Sprintf("cluster %q", others[0])
	}
	if slices.ContainsFunc(own, func(id string) bool { return t.keyForAnother(id) == "" }) {
		return ""
	}
	return fmt.Sprintf("another cluster by %q", t.keyForAnother(own[0]))
}

// clusterIDs returns the IDs that the cluster may have. Tables that are configured
// work without one, and then only their own tags can tell.
func (f *tableFinder) clusterIDs(ctx context.Context, clusterName string) ([]string, error) {
	if ids, ok := f.guessedIDs.get(clusterName); ok {
		return ids, nil
	}
	id, err := f.cluster.resolve(ctx, clusterName)
	unnamed := errors.Is(err, errNoMetadata) || errors.Is(err, cloudprovider.ErrInvalid) ||
		err == nil && f.cluster.id == "" && (id == "" || id == defaultClusterName)
	if len(f.configured) == 0 || !unnamed {
		return []string{id}, err
	}
	tables, err := f.recent(ctx, clusterName)
	if err != nil {
		return nil, err
	}
	ids := sortedSet(slices.Concat(mapSlice(tables, func(t routeTable) []string { return t.clusters })...))
	// A metadata service that is out of reach takes seconds to fail.
	f.guessedIDs.put(clusterName, ids)
	return ids, nil
}
