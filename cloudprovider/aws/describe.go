package aws

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// EC2's limits on one request.
const (
	maxFilterValues = 200
	maxInstanceIDs  = 1000
	maxPage         = 1000
	maxTablePage    = 100
)

var (
	wildcards        = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)
	instanceIDInText = regexp.MustCompile(`\bi-[0-9A-Za-z]+`)
)

// filterBy matches the values literally. With no values it is no filter.
func filterBy(name string, values ...string) []types.Filter {
	if len(values) == 0 {
		return nil
	}
	filter := types.Filter{Name: &name}
	for _, value := range values {
		filter.Values = append(filter.Values, wildcards.Replace(value))
	}
	return []types.Filter{filter}
}

// paginator is any of the SDK's paginators.
type paginator[Page, Options any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*Options)) (*Page, error)
}

// allPages returns what pick finds on every page, or nothing but an error.
func allPages[Page, Options, T any](ctx context.Context, pages paginator[Page, Options], pick func(*Page) []T) ([]T, error) {
	var all []T
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, pick(page)...)
	}
	return all, nil
}

// instanceKey asks for an instance by its ID, whose zone may be known, or by its
// private DNS name.
type instanceKey struct{ id, zone, dnsName string }

// matches answers an instanceKey. With no error and no instances, EC2 has none.
type matches struct {
	instances []*types.Instance
	err       error
}

// describer describes many instances in few requests, in which an unknown ID or
// a failing zone costs the others nothing.
type describer struct {
	ec2 *ec2.Client
	// lastOutage is when a request last failed for no known reason. While one
	// zone is disrupted, EC2 fails every request that does not name IDs in
	// healthy zones, so for a while afterwards we ask zone by zone.
	lastOutage atomic.Pointer[time.Time]
}

func (d *describer) describe(ctx context.Context, keys []instanceKey) map[instanceKey]matches {
	outage := d.lastOutage.Load()
	byZone := outage != nil && time.Since(*outage) < briefly
	var names []string
	groups := map[string][]string{}
	for _, key := range keys {
		switch {
		case key.id == "":
			names = append(names, key.dnsName)
		case byZone:
			groups[key.zone] = append(groups[key.zone], key.id)
		default:
			groups[""] = append(groups[""], key.id)
		}
	}

	s := &search{describer: d, found: map[string]matches{}}
	for _, zone := range slices.Sorted(maps.Keys(groups)) {
		for ids := range slices.Chunk(sortedSet(groups[zone]), maxInstanceIDs) {
			s.byID(ctx, ids, byZone)
		}
	}
	s.byFilter(ctx, "private-dns-name", sortedSet(names), func(i *types.Instance) *string { return i.PrivateDnsName })

	answers := make(map[instanceKey]matches, len(keys))
	for _, key := range keys {
		answers[key] = s.found[key.id+key.dnsName]
	}
	return answers
}

// search is one run of describe.
type search struct {
	*describer
	// found is keyed by ID or by name.
	found map[string]matches
	// throttled, once set, answers the rest without a request.
	throttled error
}

func instanceID(i *types.Instance) *string { return i.InstanceId }

// byID prefers a filter, which leaves unknown IDs out. A list of IDs holds five
// times as many and works in an outage, but one unknown ID fails it.
func (s *search) byID(ctx context.Context, ids []string, inOutage bool) {
	for len(ids) > 0 && (inOutage || len(ids) > maxFilterValues) {
		instances, err := s.request(ctx, &ec2.DescribeInstancesInput{InstanceIds: ids})
		message, unknown := refusedWith(err, "InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
		if !unknown {
			s.record(ids, instances, instanceID, err)
			return
		}
		named := instanceIDInText.FindAllString(message, -1)
		rest := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(named, id) })
		if !inOutage || len(rest) == len(ids) {
			break
		}
		ids = rest
	}
	s.byFilter(ctx, "instance-id", ids, instanceID)
}

func (s *search) byFilter(ctx context.Context, name string, values []string, keyOf func(*types.Instance) *string) {
	for chunk := range slices.Chunk(values, maxFilterValues) {
		in := &ec2.DescribeInstancesInput{Filters: filterBy(name, chunk...), MaxResults: aws.Int32(maxPage)}
		instances, err := s.request(ctx, in)
		s.record(chunk, instances, keyOf, err)
	}
}

func (s *search) record(asked []string, instances []*types.Instance, keyOf func(*types.Instance) *string, err error) {
	byKey := map[string][]*types.Instance{}
	for _, instance := range instances {
		key := aws.ToString(keyOf(instance))
		// A listing that changes between its pages can show an instance twice.
		if !slices.ContainsFunc(byKey[key], func(seen *types.Instance) bool {
			return aws.ToString(seen.InstanceId) == aws.ToString(instance.InstanceId)
		}) {
			byKey[key] = append(byKey[key], instance)
		}
	}
	for _, key := range asked {
		s.found[key] = matches{instances: byKey[key], err: err}
	}
}

func (s *search) request(ctx context.Context, in *ec2.DescribeInstancesInput) ([]*types.Instance, error) {
	if s.throttled != nil {
		return nil, s.throttled
	}
	instances, err := describeInstances(ctx, s.ec2, in, func(i *types.Instance) *types.Instance { return i })
	switch {
	case errors.Is(err, cloudprovider.ErrThrottled):
		s.throttled = err
	case err != nil && cloudprovider.KindOf(err) == nil && ctx.Err() == nil:
		s.lastOutage.Store(new(time.Now()))
	}
	return instances, err
}

func describeInstances[T any](
	ctx context.Context, client *ec2.Client, in *ec2.DescribeInstancesInput, convert func(*types.Instance) T,
) ([]T, error) {
	// An account can hide the instances that a service manages.
	in.IncludeManagedResources = aws.Bool(true)
	return allPages(ctx, ec2.NewDescribeInstancesPaginator(client, in), func(page *ec2.DescribeInstancesOutput) []T {
		var picked []T
		for _, reservation := range page.Reservations {
			for i := range reservation.Instances {
				picked = append(picked, convert(&reservation.Instances[i]))
			}
		}
		return picked
	})
}
