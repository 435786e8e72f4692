admin_policy: team_policy.Guardrails
