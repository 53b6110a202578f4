WITH {claim_rows}
SELECT * FROM claimed
