package providertest

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func resourceChecks() []check {
	blocker := func(role ResourceRole, suffix string) func(*suite, context.Context) error {
		return func(s *suite, ctx context.Context) error { return s.blockerIsNamed(ctx, role, suffix) }
	}
	return []check{
		{"only this cluster's mark makes a resource owned", (*suite).onlyTheMarkOwns},
		{"a shared mark wins", (*suite).sharedMarkWins},
		{"a data disk says that it holds data", (*suite).diskHoldsData},
		{"an unmarked firewall in an owned network is a leftover", blocker(RoleFirewall, "")},
		{"another cluster's firewall in an owned network is foreign", blocker(RoleFirewall, "-2")},
		{"an unmarked instance in an owned network runs code", blocker(RoleInstance, "")},
		{"a protected instance says so", (*suite).protectionIsListed},
		{"a network is in use until it is empty", (*suite).networkGoesLast},
		{"a listing of resources shows a new one in time", (*suite).resourcesShow},
	}
}

func (s *suite) onlyTheMarkOwns(ctx context.Context) error {
	clusters := []string{"", s.ClusterName + "-2", "x" + s.ClusterName, s.ClusterName}
	networks := map[string]cloudprovider.ResourceRef{}
	for _, cluster := range clusters {
		var err error
		networks[cluster], err = s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: cluster})
		if err != nil {
			return err
		}
	}
	// Each cluster asks, so that names are tried as each other's prefix and suffix.
	for _, asker := range clusters[1:] {
		l, err := s.awaitListed(ctx, asker, networks[asker])
		if err != nil {
			return err
		}
		for _, cluster := range clusters {
			got := l[networks[cluster]].Ownership
			if cluster == asker && got != cloudprovider.OwnershipOwned ||
				cluster != asker && got != cloudprovider.OwnershipForeign {
				return fmt.Errorf("for cluster %q, a network that is marked for %q is listed as %v; "+
					"only the exact name makes it Owned", asker, cluster, got)
			}
		}
	}
	return s.claimDoesNotWin(ctx, networks[clusters[1]], "another cluster's network")
}

func (s *suite) sharedMarkWins(ctx context.Context) error {
	network, err := s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: s.ClusterName, Shared: true})
	if err != nil {
		return err
	}
	unmarked, err := s.createResource(ctx, ResourceSpec{Role: RoleFirewall, Network: network})
	if err != nil {
		return err
	}
	ours, err := s.createResource(ctx, ResourceSpec{Role: RoleFirewall, Cluster: s.ClusterName, Network: network})
	if err != nil {
		return err
	}
	l, err := s.awaitListed(ctx, s.ClusterName, network, ours)
	switch {
	case err != nil:
		return err
	case l[network].Ownership != cloudprovider.OwnershipShared:
		return fmt.Errorf("a network that is marked as shared is listed as %v; list it as Shared", l[network].Ownership)
	case l[ours].Ownership != cloudprovider.OwnershipOwned:
		return fmt.Errorf("the cluster's firewall in a shared network is listed as %v; list it as Owned",
			l[ours].Ownership)
	case mayGo(l[unmarked]):
		return fmt.Errorf("an unmarked firewall in a shared network is listed as %v; "+
			"only an owned network has leftovers", l[unmarked].Ownership)
	}
	return s.claimDoesNotWin(ctx, network, "a shared network")
}

func mayGo(r cloudprovider.Resource) bool {
	return r.Ownership == cloudprovider.OwnershipOwned || r.Ownership == cloudprovider.OwnershipLeftover
}

// claimDoesNotWin also accepts a refusal, since a provider may take no claims.
func (s *suite) claimDoesNotWin(ctx context.Context, ref cloudprovider.ResourceRef, what string) error {
	l, err := s.listResources(ctx, s.ClusterName, ref)
	switch {
	case errors.Is(err, cloudprovider.ErrInvalid):
		return nil
	case mayGo(l[ref]):
		return fmt.Errorf("%s is listed as %v once it is claimed; a mark wins over a claim", what, l[ref].Ownership)
	}
	return err
}

func (s *suite) diskHoldsData(ctx context.Context) error {
	disk, err := s.createResource(ctx, ResourceSpec{Role: RoleDataDisk, Cluster: s.ClusterName})
	if err != nil {
		return err
	}
	l, err := s.awaitListed(ctx, s.ClusterName, disk)
	if r := l[disk]; err == nil && (!r.HoldsData || r.Ownership != cloudprovider.OwnershipOwned) {
		return fmt.Errorf("the cluster's data disk is listed as %v with HoldsData=%v; "+
			"list it as Owned and set HoldsData, or it is deleted unasked", r.Ownership, r.HoldsData)
	}
	return err
}

func (s *suite) protectionIsListed(ctx context.Context) error {
	if s.CreateProtectedResource == nil {
		return skipped("set Harness.CreateProtectedResource")
	}
	network, err := s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: s.ClusterName})
	if err != nil {
		return err
	}
	instance, err := s.createWith(ctx, s.CreateProtectedResource,
		ResourceSpec{Role: RoleInstance, Cluster: s.ClusterName, Network: network})
	if err != nil {
		return err
	}
	l, err := s.awaitListed(ctx, s.ClusterName, instance)
	if err == nil && l[instance].Protection == "" {
		return fmt.Errorf("%v is protected and not listed so; "+
			"set Protection, or a teardown finds out only when much else has gone", instance)
	}
	return err
}

// blockerIsNamed puts something into an owned network. With a suffix, it is
// marked for a cluster whose name ends in that.
func (s *suite) blockerIsNamed(ctx context.Context, role ResourceRole, suffix string) error {
	spec, want := ResourceSpec{Role: role}, cloudprovider.OwnershipLeftover
	if suffix != "" {
		spec.Cluster, want = s.ClusterName+suffix, cloudprovider.OwnershipForeign
	}
	network, blocker, err := s.createInNetwork(ctx, spec)
	if err != nil {
		return err
	}
	l, err := s.awaitListed(ctx, s.ClusterName, network, blocker)
	switch r := l[blocker]; {
	case err != nil:
		return err
	case r.RunsCode != (role == RoleInstance):
		return fmt.Errorf("%v is listed with RunsCode=%v; set it for instances and their groups, and for nothing else",
			blocker, r.RunsCode)
	case r.Ownership != want && (role != RoleInstance || r.Ownership != cloudprovider.OwnershipForeign):
		return fmt.Errorf("%v is listed as %v; list it as %v", blocker, r.Ownership, want)
	case !l.leadsTo(blocker, network):
		return fmt.Errorf("nothing says that %v blocks its network; set Blocks or BlockedBy", blocker)
	}
	return nil
}

func (s *suite) networkGoesLast(ctx context.Context) error {
	network, firewall, err := s.createInNetwork(ctx, ResourceSpec{Role: RoleFirewall, Cluster: s.ClusterName})
	if err != nil {
		return err
	}
	bystander, err := s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: s.ClusterName})
	if err != nil {
		return err
	}
	l, err := s.awaitListed(ctx, s.ClusterName, network, firewall, bystander)
	if err != nil {
		return err
	}
	if !l.leadsTo(firewall, network) || l.leadsTo(network, firewall) {
		return errors.New("the listing does not put a firewall before its network; " +
			"say that the firewall blocks the network, and not the reverse")
	}
	// A cloud may accept the delete and fail it later, so success is no breach yet.
	if err := s.deleteResource(ctx, l[network]); err != nil && !s.hasKind(err, cloudprovider.ErrInUse) {
		return fmt.Errorf("deleting a network that is not empty gave: %w; give it the kind cloudprovider.ErrInUse", err)
	}
	if err := s.awaitGone(ctx, []bool{false}, l[firewall]); err != nil {
		return fmt.Errorf("after a delete of its network, which must touch nothing else: %w", err)
	}
	for _, ref := range []cloudprovider.ResourceRef{firewall, network} {
		if err := s.deleteForGood(ctx, l[ref]); err != nil {
			return err
		}
	}
	return s.awaitGone(ctx, []bool{false, true}, l[bystander], l[network])
}

func (s *suite) deleteForGood(ctx context.Context, r cloudprovider.Resource) error {
	if err := s.eventually(ctx, func() error { return s.deleteResource(ctx, r) }); err != nil {
		return fmt.Errorf("deleting %v, which nothing blocks, failed: %w", r.ResourceRef, err)
	}
	if err := s.awaitGone(ctx, []bool{true}, r); err != nil {
		return err
	}
	if err := s.deleteResource(ctx, r); err != nil && !s.hasKind(err, cloudprovider.ErrNotFound) {
		return fmt.Errorf("deleting %v again gave: %w; return nil or the kind cloudprovider.ErrNotFound",
			r.ResourceRef, err)
	}
	return s.eventually(ctx, func() error {
		l, err := s.listResources(ctx, s.ClusterName)
		if listed, still := l[r.ResourceRef]; still && !listed.Done {
			return fmt.Errorf("%v is deleted and still listed; leave it out, or set Done", r.ResourceRef)
		}
		return err
	})
}

// resourceProbes sets up a network, and returns calls about it.
func (s *suite) resourceProbes(ctx context.Context) ([]probe, error) {
	if s.caps.Resources == nil {
		return nil, nil
	}
	if s.CreateResource == nil {
		return nil, errNoResources
	}
	network, err := s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: s.ClusterName})
	if err != nil {
		return nil, err
	}
	l, err := s.awaitListed(ctx, s.ClusterName, network)
	if err != nil {
		return nil, err
	}
	return []probe{
		readProbe("ListResources", func(ctx context.Context) (string, error) {
			again, err := s.listResources(ctx, s.ClusterName)
			_, listed := again[network]
			return lieIf(!listed, "leaves out a network that exists"), err
		}),
		readProbe("LookupResources", func(ctx context.Context) (string, error) {
			gone, err := s.lookUpResources(ctx, l[network])
			return lieIf(err == nil && gone[0], "says that a network that exists is gone"), err
		}),
		{method: "DeleteResources", call: func(ctx context.Context) (string, error) {
			return "reports success", s.deleteResource(ctx, l[network])
		}},
	}, nil
}
