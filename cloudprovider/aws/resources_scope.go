package aws

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// eksTags name the EKS cluster that a resource was made for.
var eksTags = []string{"aws:eks:cluster-name", "eks:cluster-name", "alpha.eksctl.io/cluster-name"}

// locate works out which VPCs each resource belongs with. A volume, an address
// and their like are in no VPC, and belong with what uses them.
func (g *graph) locate() {
	for _, it := range g.items {
		switch {
		case it.Type == typeVPC:
			it.homes = []string{it.ID}
		case it.vpcID != "":
			it.homes = []string{it.vpcID}
		case it.Type == typeGroup:
			for _, blocked := range it.Blocks {
				if subnet := g.byRef[blocked]; subnet != nil && subnet.Type == typeSubnet {
					it.homes = append(it.homes, subnet.vpcID)
				}
			}
		}
	}
	// The listings' order puts a user before what it uses.
	for _, it := range g.items {
		if len(it.homes) == 0 {
			for _, user := range append(slices.Clip(it.after), it.source) {
				if u := g.byRef[user]; u != nil {
					it.homes = append(it.homes, u.homes...)
				}
			}
		}
		for _, blocked := range it.Blocks {
			used := g.byRef[blocked]
			if used != nil && !it.Done && used.vpcID == "" && used.Type != typeVPC && used.Type != typeInstance {
				used.homes = append(used.homes, it.homes...)
			}
		}
	}
}

// outside reports whether the resource belongs with another VPC than the configured one.
func (g *graph) outside(it *item) bool {
	if g.vpcID == "" || it.Type == typePeering && slices.Contains(it.homes, g.vpcID) {
		return false
	}
	return slices.ContainsFunc(it.homes, func(vpc string) bool { return vpc != g.vpcID })
}

// confine takes from the cluster what is outside the configured VPC. If another
// cluster of the same name is there, what belongs with no VPC may be either's.
func (g *graph) confine() {
	namesake := slices.IndexFunc(g.items, func(it *item) bool {
		return it.owned() && !it.Done && (it.RunsCode || it.Type == typeVPC) && g.outside(it)
	})
	for _, it := range g.items {
		switch {
		case !it.owned():
		case g.outside(it):
			it.is(cloudprovider.OwnershipRelated, "%s, but outside the cloud config's %s", it.Evidence, g.vpcID)
		case len(it.homes) == 0 && namesake >= 0 && !g.known[it.ResourceRef]:
			it.is(cloudprovider.OwnershipRelated,
				"%s, but nothing shows whether it is this cluster's or that of the one in %s; "+
					"delete it yourself if it is this one's",
				it.Evidence, g.items[namesake].homes[0])
		}
	}
}

// refusal returns why nothing may be deleted, or nil.
func (g *graph) refusal() error {
	var vpcs []string
	for _, it := range g.items {
		if it.Done || g.outside(it) {
			continue
		}
		if name := g.eksCluster(it); name != "" {
			return errorOfKind(cloudprovider.ErrInvalid,
				"%s belongs to the EKS cluster %s, which would be left half deleted; use what made it, "+
					"such as `eksctl delete cluster`, or `aws eks delete-nodegroup` and `aws eks delete-cluster`",
				it.ResourceRef, name)
		}
		if it.RunsCode && it.owned() {
			vpcs = append(vpcs, it.homes...)
		}
	}
	if vpcs = sortedSet(vpcs); len(vpcs) > 1 {
		return errorOfKind(cloudprovider.ErrInvalid,
			"machines tagged for %s are in %s, which may hold different clusters of one name; "+
				"choose one with VPC under [Global] in the file that --cloud-config names",
			g.cluster, strings.Join(vpcs, " and "))
	}
	return g.checkTables(cmp.Or(g.vpcID, strings.Join(vpcs, "")))
}

// eksCluster returns the EKS cluster that a resource shows this cluster to be.
// Volumes and the like do not count, since they outlive an EKS cluster.
func (g *graph) eksCluster(it *item) string {
	if it.service == "Amazon EKS "+g.cluster {
		return g.cluster
	}
	if !it.RunsCode && it.Type != typeSecurityGroup && it.Type != typeVPC {
		return ""
	}
	for _, key := range eksTags {
		if name := it.tags[key]; name == g.cluster || name != "" && it.owned() {
			return name
		}
	}
	return ""
}

// checkTables refuses a config whose route tables are not those of the cluster's VPC.
func (g *graph) checkTables(vpcID string) error {
	if vpcID == "" || len(g.known) > 0 { // The run itself may have deleted them.
		return nil
	}
	for _, id := range g.configuredTables {
		switch table := g.byRef[ref{Type: typeRouteTable, ID: id}]; {
		case table == nil && g.vpcID == "":
			return errorOfKind(cloudprovider.ErrInvalid,
				"the cloud config's route table %s does not exist, so the file may be another cluster's; "+
					"add VPC = %s to it if you mean the cluster there", id, vpcID)
		case table != nil && table.vpcID != vpcID:
			return errorOfKind(cloudprovider.ErrInvalid,
				"the cloud config's route table %s is in %s, and the cluster in %s; correct RouteTableID or VPC",
				id, table.vpcID, vpcID)
		}
	}
	return nil
}
