package gceserver

import "slices"

func (s *Server) delete(req *request) (Link, effect, *Error) {
	self := req.target
	switch r := s.resources[self]; {
	case r == nil:
		return "", nil, notFound(self)
	case s.busy(self):
		return "", nil, ErrNotReady
	case r.DeletionProtection:
		return "", nil, invalid("Resource cannot be deleted if it's protected against deletion.")
	case r.PartOf != "" && req.collection != "instances":
		return "", nil, invalid("The resource '%s' can only be deleted with '%s'", self, r.PartOf)
	}
	return self, func() *Error {
		r := s.resources[self]
		if r == nil {
			return notFound(self)
		}
		if user := s.blocker(r); user != "" {
			return inUse(self, user)
		}
		if len(r.Peerings) > 0 {
			return inUse(self, r.Peerings[0].Network)
		}
		s.remove(self)
		return nil
	}, nil
}

// blocker returns something that uses r or one of its parts, or "".
func (s *Server) blocker(r *Resource) Link {
	users := s.users(r)
	for _, part := range s.resources {
		if part.PartOf == r.SelfLink {
			users = append(users, s.users(part)...)
		}
	}
	if len(users) == 0 {
		return ""
	}
	return slices.Min(users)
}
