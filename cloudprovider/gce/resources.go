package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

var (
	errStateful = cloudprovider.WithKind(
		errors.New("a stateful group may take data disks with it; remove its stateful configuration, or delete it yourself"),
		cloudprovider.ErrDenied)
	errProtected = cloudprovider.WithKind(
		errors.New("the instance is protected against deletion; turn off its deletionProtection"), cloudprovider.ErrDenied)
)

// neverSearched is what no listing covers. Compute Engine has no search by label.
var neverSearched = cloudprovider.Omission{
	Types: "other projects; all but Compute Engine, such as DNS records, service accounts and buckets; " +
		"Compute Engine's rarer types, such as classic VPN gateways, machine images and service attachments",
}

// resourceAPI implements Resources.
type resourceAPI struct{ *Provider }

func (p resourceAPI) ListResources(ctx context.Context, req cloudprovider.ListResourcesRequest) (cloudprovider.Inventory, error) {
	if req.ClusterName == "" {
		return cloudprovider.Inventory{}, invalidf("the cluster name is empty; name the cluster as its marks do")
	}
	for _, claim := range req.Claimed {
		if _, err := p.typeNamed(claim.Type); err != nil {
			return cloudprovider.Inventory{}, err
		}
	}
	h, err := p.home(ctx)
	if err != nil {
		return cloudprovider.Inventory{}, err
	}
	s := &survey{ListResourcesRequest: req, home: h, region: regionOf(p.opts.Zone)}
	if p.networkGiven {
		s.network = h.network
	}
	inventory := cloudprovider.Inventory{Account: h.project, Region: cmp.Or(s.region, "all regions")}
	if s.entries, inventory.NotSearched, err = p.listEverything(ctx, h); err != nil {
		return cloudprovider.Inventory{}, err
	}
	if err := s.judge(); err != nil {
		return cloudprovider.Inventory{}, err
	}
	if err := p.findAbandoned(ctx, s); err != nil {
		return cloudprovider.Inventory{}, err
	}
	s.link()
	s.linkNeeds()
	inventory.Resources, inventory.Refusal, inventory.Clusters = s.report(), s.refusal(), s.clusters()
	return inventory, nil
}

// listEverything uses no filter, since what blocks a resource can have any mark.
func (p resourceAPI) listEverything(ctx context.Context, h *home) (map[ref]*entry, []cloudprovider.Omission, error) {
	var mu sync.Mutex
	var omissions []cloudprovider.Omission
	entries := map[ref]*entry{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for _, t := range resourceTypes(p.api) {
		projects := []string{h.project}
		if h.sharedVPC() && (t.collection == collectionRoutes || t.collection == collectionFirewalls) {
			projects = append(projects, h.network.project)
		}
		for _, project := range projects {
			group.Go(func() error {
				objects, err := t.listWhole(ctx, project)
				call.Progress(ctx)
				mu.Lock()
				defer mu.Unlock()
				// A type that the endpoint lacks is invalid.
				denied := errors.Is(err, cloudprovider.ErrDenied)
				if t.isOptional() && (denied || errors.Is(err, cloudprovider.ErrInvalid)) {
					omissions = append(omissions, cloudprovider.Omission{
						Types:     string(t.name),
						Err:       errors.Unwrap(err),
						Deletable: denied && t.delete != nil,
					})
					return nil
				}
				for r, o := range objects {
					entries[r] = &entry{object: o, ref: r, typeName: t.name, undeletable: t.delete == nil}
				}
				return err
			})
		}
	}
	err := group.Wait()
	slices.SortFunc(omissions, func(a, b cloudprovider.Omission) int { return strings.Compare(a.Types, b.Types) })
	return entries, append(omissions, neverSearched), err
}

func (t resourceType) listFiltered(ctx context.Context, project, filter string) (map[ref]*object, gaps, error) {
	objects, missed, err := t.list(ctx, project, filter)
	if err != nil {
		return nil, nil, fmt.Errorf("list type %s: %w", t.name, classifyListing(err, "compute."+t.collection+".list"))
	}
	return objects, missed, nil
}

// listWhole fails if any zone is missing.
func (t resourceType) listWhole(ctx context.Context, project string) (map[ref]*object, error) {
	objects, missed, err := t.listFiltered(ctx, project, "")
	if err == nil && missed.err() != nil {
		return nil, fmt.Errorf("list type %s: %w", t.name, missed.err())
	}
	return objects, err
}

func (p resourceAPI) typeNamed(name cloudprovider.ResourceType) (resourceType, error) {
	var names []string
	for _, t := range resourceTypes(p.api) {
		if t.name == name {
			return t, nil
		}
		names = append(names, string(t.name))
	}
	slices.Sort(names)
	return resourceType{}, invalidf("there is no resource type %q; use one of %s", name, strings.Join(names, ", "))
}

func (t resourceType) parse(r cloudprovider.Resource) (ref, error) {
	parsed, ok := parseLink(r.ID)
	if !ok || r.Type != t.name || parsed.collection != t.collection || t.delete != nil && t.delete[parsed.scope] == nil {
		return ref{}, invalidf("%q is not the ID of a %s; pass the resource as it was listed", r.ID, t.name)
	}
	return parsed, nil
}

func (p resourceAPI) LookupResources(
	ctx context.Context, req cloudprovider.LookupResourcesRequest,
) ([]cloudprovider.ResourceStatus, error) {
	if len(req.Resources) == 0 {
		return nil, nil
	}
	t, err := p.typeNamed(req.Resources[0].Type)
	if err != nil {
		return nil, err
	}
	_, answers := findParsed(ctx, catalog[object]{list: t.listFiltered}, req.Resources, t.parse)
	statuses := make([]cloudprovider.ResourceStatus, len(answers))
	for i, answer := range answers {
		statuses[i] = cloudprovider.ResourceStatus{Gone: answer.err == nil && len(answer.matches) == 0, Err: answer.err}
	}
	return statuses, nil
}

// DeleteResources awaits each operation, since only its end tells that a resource
// is in use. No resource has a Group, so there is usually one.
func (p resourceAPI) DeleteResources(
	ctx context.Context, req cloudprovider.DeleteResourcesRequest,
) ([]cloudprovider.DeleteResult, error) {
	results := make([]cloudprovider.DeleteResult, len(req.Resources))
	for i, resource := range req.Resources {
		results[i].Err = p.delete(ctx, resource)
	}
	return results, nil
}

func (p resourceAPI) delete(ctx context.Context, resource cloudprovider.Resource) error {
	t, err := p.typeNamed(resource.Type)
	if err != nil {
		return err
	}
	r, err := t.parse(resource)
	if err != nil {
		return err
	}
	if t.delete == nil {
		return invalidf("teardown does not delete the type %s", t.name)
	}
	doomed, err := p.instancesLostWith(ctx, t, r)
	if err != nil {
		return err
	}
	for instance, o := range doomed {
		if err := p.spareDisks(ctx, instance, o); err != nil {
			return err
		}
	}
	err = t.delete[r.scope](ctx, p.api, r)
	if r.collection == collectionNetworks && mayBlamePeering(err) {
		return p.deletePeered(ctx, t, r, err)
	}
	return err
}

var userInError = regexp.MustCompile(`being used by '([^']+)'`)

// mayBlamePeering reports whether a network's delete may have failed for a peering.
// While something else holds the network, that may well need the peerings.
func mayBlamePeering(err error) bool {
	if !errors.Is(err, cloudprovider.ErrInUse) && !errors.Is(err, cloudprovider.ErrInvalid) {
		return false
	}
	user := userInError.FindStringSubmatch(err.Error())
	return user == nil || strings.Contains(user[1], "/"+collectionNetworks+"/")
}

// deletePeered deletes a network again once its peerings, if it has any, are removed.
// They are a part of it, and the other network's halves stay.
func (p resourceAPI) deletePeered(ctx context.Context, t resourceType, r ref, refusal error) error {
	found := catalog[object]{list: t.listFiltered}.find(ctx, []ref{r})[0]
	network := found.matches[r]
	if network == nil || len(network.peerings) == 0 {
		return cmp.Or(found.err, refusal)
	}
	for _, name := range network.peerings {
		remove := p.api.Networks.RemovePeering(r.project, r.name, &compute.NetworksRemovePeeringRequest{Name: name})
		err := write(ctx, p.api, remove, r, "compute.networks.removePeering")
		if err != nil && !errors.Is(err, cloudprovider.ErrNotFound) {
			return fmt.Errorf("remove the peering %s: %w", name, err)
		}
	}
	return t.delete[r.scope](ctx, p.api, r)
}

// instancesLostWith returns the instances that deleting r would delete, or why it
// must not be deleted.
func (p resourceAPI) instancesLostWith(ctx context.Context, t resourceType, r ref) (map[ref]*object, error) {
	switch r.collection {
	case collectionInstances:
		found, err := p.api.Instances.Get(r.project, r.location, r.name).Fields("deletionProtection,disks").Context(ctx).Do()
		if err != nil {
			return nil, classify(err, "compute.instances.get")
		}
		if found.DeletionProtection {
			return nil, errProtected
		}
		return map[ref]*object{r: instanceObject(found)}, nil
	case collectionManagedGroups:
		switch group := (catalog[object]{list: t.listFiltered}).find(ctx, []ref{r})[0]; {
		case group.err != nil:
			return nil, group.err
		case group.matches[r] != nil && group.matches[r].stateful:
			return nil, errStateful
		}
		t, _ = p.typeNamed("instance")
		instances, err := t.listWhole(ctx, r.project)
		maps.DeleteFunc(instances, func(_ ref, o *object) bool {
			return o.manager(r.project) != r || !slices.ContainsFunc(o.disks, isDoomedData)
		})
		if len(instances) > 0 {
			// With no answer, an abandoned instance's disks are spared too, which loses nothing.
			if members, err := p.members(ctx, r); err == nil {
				maps.DeleteFunc(instances, func(instance ref, _ *object) bool { return !members[instance] })
			}
		}
		return instances, err
	default:
		return nil, nil
	}
}

func isDoomedData(disk *compute.AttachedDisk) bool {
	return !disk.Boot && disk.AutoDelete && disk.Source != ""
}

// spareDisks keeps an instance from taking any disk but its boot disk with it.
// Whether those go is the plan's decision.
func (p resourceAPI) spareDisks(ctx context.Context, instance ref, o *object) error {
	for _, disk := range o.disks {
		if !isDoomedData(disk) {
			continue
		}
		keep := p.api.Instances.SetDiskAutoDelete(instance.project, instance.location, instance.name, false, disk.DeviceName)
		err := write(ctx, p.api, keep, instance, "compute.instances.setDiskAutoDelete")
		if errors.Is(err, cloudprovider.ErrNotFound) || errors.Is(err, cloudprovider.ErrInvalid) {
			// The instance or device went meanwhile. That is no verdict on the delete.
			err = cloudprovider.WithKind(errors.New(err.Error()), cloudprovider.ErrConflict)
		}
		if err != nil {
			return fmt.Errorf("keep the disk %s of instance %s: %w", disk.DeviceName, instance.name, err)
		}
	}
	return nil
}
